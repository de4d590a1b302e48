"""What a spawner gives up for good, and what each cell gives up on top of that."""

import ctypes
import math
import os
import resource
import signal
import sys
from pathlib import Path

from .readable import hidden_paths, readable_paths
from .syscalls import compile_filter
from .terms import FILE_BYTES, MAX_FILES, Settings

_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS = 1, 4, 22, 38
_SECCOMP_MODE_FILTER = 2
_CAPABILITY_VERSION_3, _CAP_DAC_READ_SEARCH = 0x20080522, 2
_STACK_BYTES = 128 * 2**20

_libc = ctypes.CDLL(None, use_errno=True)


class SyscallFilter(ctypes.Structure):
    """The kernel's `sock_fprog`."""

    _fields_ = (("instructions", ctypes.c_ushort), ("program", ctypes.c_char_p))


def _check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _prctl(option: int, value: int, pointer: int = 0) -> None:
    if sys.platform == "linux":
        _check(_libc.prctl(option, *map(ctypes.c_ulong, (value, pointer, 0, 0))))


def hide_memory() -> None:
    """Closes /proc/PID/mem and /proc/PID/fd to other processes, here and in every fork."""
    _prctl(_PR_SET_DUMPABLE, 0)


def die_with(parent: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def cell_filter(settings: Settings) -> SyscallFilter | None:
    if not settings["seccomp"]:
        return None
    program = compile_filter()
    return SyscallFilter(len(program) // 8, program)


def confine_spawner(settings: Settings) -> None:
    """Its cells inherit this."""
    if not settings["seccomp"]:
        return
    landlocked = settings["landlock"] and _restrict_files(settings)
    # Under Landlock root may go on reading an interpreter that lies in someone else's home.
    _keep_capabilities(1 << _CAP_DAC_READ_SEARCH if landlocked else 0)
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)


def has_landlock() -> bool:
    try:
        import landlockpy

        return landlockpy.supported()
    except (ImportError, OSError):  # An older container runtime answers EPERM.
        return False


def _restrict_files(settings: Settings) -> bool:
    if not has_landlock():
        return False
    from landlockpy import AccessFS, Ruleset, Scope

    read = AccessFS.READ_FILE | AccessFS.READ_DIR
    write = AccessFS.WRITE_FILE | AccessFS.TRUNCATE
    paths = readable_paths(settings["modules"].values())
    with Ruleset(scoped=Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET) as rules:
        # Landlock only grants, so a hidden folder is left out by granting its siblings.
        for hidden in hidden_paths():
            rules.allow_path(hidden.parent, AccessFS.READ_DIR)
            paths.remove(hidden.parent)
            paths += [path for path in hidden.parent.iterdir() if path != hidden and path.exists()]
        for path in [*paths, Path("/dev/urandom")]:
            rules.allow_path(path, read if path.is_dir() else AccessFS.READ_FILE)
        rules.allow_path(os.devnull, AccessFS.READ_FILE | write)
        rules.allow_path(
            settings["scratch"], read | write | AccessFS.MAKE_REG | AccessFS.REMOVE_FILE
        )
        rules.restrict()
    return True


def _keep_capabilities(mask: int) -> None:
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0)
    held = (ctypes.c_uint32 * 6)()  # Effective, permitted, inheritable; low words, then high.
    _check(_libc.capget(header, held))
    _check(_libc.capset(header, (ctypes.c_uint32 * 6)(held[0] & mask, held[1] & mask)))


def confine_cell(settings: Settings, timeout: float, syscalls: SyscallFilter | None) -> None:
    # The timer is exact, but a program can disarm it. The limit is in whole seconds, and it cannot.
    _limit(resource.RLIMIT_CPU, math.ceil(timeout) + 1)
    signal.setitimer(signal.ITIMER_PROF, timeout)
    _limit(resource.RLIMIT_FSIZE, FILE_BYTES)
    _limit(resource.RLIMIT_NOFILE, MAX_FILES)
    _limit(resource.RLIMIT_CORE, 0)
    if sys.platform == "linux":  # macOS refuses both.
        _limit(resource.RLIMIT_AS, settings["memory_bytes"])
        hard = resource.getrlimit(resource.RLIMIT_STACK)[1]
        resource.setrlimit(resource.RLIMIT_STACK, (_at_most(_STACK_BYTES, hard), hard))
    if syscalls:
        _prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.addressof(syscalls))


def _limit(kind: int, value: int) -> None:
    value = _at_most(value, resource.getrlimit(kind)[1])
    resource.setrlimit(kind, (value, value))


def _at_most(value: int, hard: int) -> int:
    return value if hard == resource.RLIM_INFINITY else min(value, hard)
