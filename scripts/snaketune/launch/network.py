"""Which network interface the ranks of several hosts use."""

import os

import psutil


def bind_gloo_to(own_address: str) -> None:
    """gloo would listen where the host's name points: on Ubuntu at 127.0.1.1, which no other node reaches."""
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == own_address for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
