"""Chooses the address at which the other nodes reach this one. It is IPv4, as MPICH's launcher needs."""

import socket
from ipaddress import IPv4Address, IPv4Network
from typing import NamedTuple

import psutil

from kuntur.errors import KunturError

LOOPBACK = "127.0.0.1"


class Address(NamedTuple):
    interface: str
    ip: str

    @property
    def is_loopback(self) -> bool:
        return IPv4Address(self.ip).is_loopback


def named(network: str) -> Address:
    try:
        subnet = IPv4Network(network, strict=False)
    except ValueError:
        subnet = None
    for address in _own():
        if address.interface == network or (subnet and IPv4Address(address.ip) in subnet):
            return address
    raise KunturError(f"-network {network} fits no IPv4 address of this machine. {_choices()}")


def towards(host: str) -> Address:
    """On the interface by which packets for that host leave."""
    try:
        source = _source(host)
    except OSError as error:
        raise KunturError(f"There is no route to {host}: {error.strerror}. {_choices()}") from None
    holders = [
        name
        for name, entries in psutil.net_if_addrs().items()
        if any(entry.address.partition("%")[0] == source for entry in entries)
    ]
    if fitting := [address for address in _own() if address.interface in holders]:
        return next((address for address in fitting if address.ip == source), fitting[0])
    raise KunturError(f"The interface that leads to {host} has no IPv4 address. {_choices()}")


def _source(host: str) -> str:
    """Connecting a datagram socket looks the route up, and sends nothing."""
    failure = OSError()
    for family, kind, _, _, target in sorted(socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM)):
        try:
            with socket.socket(family, kind) as probe:
                probe.connect(target)
                return str(probe.getsockname()[0]).partition("%")[0]
        except OSError as error:
            failure = error
    raise failure


def _own() -> list[Address]:
    return [
        Address(name, entry.address)
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if entry.family == socket.AF_INET
    ]


def _choices() -> str:
    return f"Give -network one of these: {', '.join(f'{name} ({ip})' for name, ip in _own())}."
