"""The variables by which workers reach each other."""

import os

ONE_HOST = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
FORWARDED = ("GLOO_", "NCCL_", "TORCH_NCCL_", "FI_", "VLLM_", "HF_HUB_OFFLINE", "DO_NOT_TRACK")


def forwarded_variables() -> dict[str, str]:
    """An actor inherits the environment of its node's Ray, and not that of the command."""
    names = (name for name in os.environ if name.startswith(FORWARDED) and name != "VLLM_HOST_IP")
    return {name: os.environ[name] for name in names}


def node_variables(address: str) -> dict[str, str]:
    """gloo and NCCL take the interface on which Ray reaches this node.

    Left alone, gloo goes by the host's name, which often resolves to loopback.
    """
    import psutil

    found = {"VLLM_HOST_IP": address}
    for interface, addresses in psutil.net_if_addrs().items():
        if any(each.address == address for each in addresses):
            # To NCCL a bare name is a prefix, so eth1 would mean eth10 too.
            found |= {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": f"={interface}"}
    return found
