"""The calls with which a worker has a porter look after a sandbox. Transfers have their own."""

from msgspec import Struct


class Message(Struct, frozen=True, tag=True, array_like=True):
    pass


class Measure(Message, frozen=True):
    sandbox: bytes


class Empty(Message, frozen=True):
    sandbox: bytes
