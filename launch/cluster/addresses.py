"""The addresses at which other machines can reach this one."""

import ipaddress
import os
import socket

import psutil

from fedrig.protocols.wire.connection import Address

LOOPBACK, EVERYWHERE = "127.0.0.1", "0.0.0.0"
# Interfaces that lead to containers, virtual machines and VPNs, and seldom to a room.
_VIRTUAL = ("docker", "br-", "veth", "vEthernet", "virbr", "vmnet", "vbox", "tun", "utun", "wg")


def from_here(listening: Address) -> Address:
    """What this machine itself dials, to reach one of its listeners."""
    return listening._replace(
        host={EVERYWHERE: LOOPBACK, "::": "::1"}.get(listening.host, listening.host)
    )


def from_elsewhere(listening: Address) -> list[Address]:
    """What others dial, likeliest first. They are IP addresses, as few networks know hosts'
    names."""
    if from_here(listening) == listening:
        return [listening]
    family = socket.AF_INET6 if ":" in listening.host else socket.AF_INET
    are_up = {name for name, facts in psutil.net_if_stats().items() if facts.isup}
    found = [
        (name.startswith(_VIRTUAL), ip.is_link_local, ip)
        for name, own in psutil.net_if_addrs().items()
        for each in own
        if name in are_up and each.family == family
        if not (ip := ipaddress.ip_address(each.address)).is_loopback
    ]
    found.sort(key=lambda ranked: ranked[:2])
    return [Address(str(ip), listening.port) for *_, ip in found] or [from_here(listening)]


def cannot_listen(address: Address, error: OSError) -> str:
    """The start of a message. Python's own text for the error repeats the address."""
    reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
    return f"Cannot listen on {address}: {reason}."
