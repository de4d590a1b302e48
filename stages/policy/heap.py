"""Keeping freed memory in the process, for a policy that computes on the CPU.

glibc gives large blocks back to the kernel, so each micro-batch would fault its activations and
gradients in again. In a virtual machine that takes up to a second a gigabyte.
"""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
NEVER = -1
LARGEST_BLOCK = 2**25
"""Larger ones do not make the heap grow: freed, they would be split up and never fit again."""


def keep_freed_memory() -> None:
    """For the whole process, from now on. Its resident size then stays at its peak."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, LARGEST_BLOCK)
        mallopt(M_TRIM_THRESHOLD, NEVER)
