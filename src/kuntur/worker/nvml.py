"""Asks NVIDIA's management library for the machine's GPUs, and prints them as JSON.

It runs as a process of its own, since a sick driver can hang or crash whoever calls it.
"""

import ctypes
import json
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from ctypes import byref, c_int, c_uint, c_void_p
from typing import NamedTuple

LIBRARY = "libnvidia-ml.so.1"
TEXT_BYTES = 96
# Ways in which nvmlInit says that the machine simply has no GPU: no driver is loaded, or it finds none.
NO_DRIVER = (9, 28)
NO_PERMISSION = 4


class Device(NamedTuple):
    """A MIG instance has the `number` and the `parent` UUID of its GPU. Properties have HTCondor's names."""

    number: int
    uuid: str
    parent: str
    properties: dict[str, bool | int | float | str]


class _Memory(ctypes.Structure):
    _fields_ = (("total", ctypes.c_ulonglong), ("free", ctypes.c_ulonglong), ("used", ctypes.c_ulonglong))


class _Refusal(Exception):
    def __init__(self, function: str, code: int) -> None:
        super().__init__(f"{function} failed with NVML error {code}")
        self.code = code


def find_library() -> str | None:
    """Loads nothing."""
    if sys.platform == "win32":
        paths = [
            os.path.join(os.environ.get("WINDIR", r"C:\Windows"), "System32", "nvml.dll"),
            os.path.join(
                os.environ.get("PROGRAMFILES", r"C:\Program Files"), r"NVIDIA Corporation\NVSMI\nvml.dll"
            ),
        ]
        return next(filter(os.path.isfile, paths), None)
    folders = [*os.environ.get("LD_LIBRARY_PATH", "").split(":"), "/usr/lib64", "/usr/lib"]
    if path := next(filter(os.path.isfile, (os.path.join(each, LIBRARY) for each in folders if each)), None):
        return path
    with suppress(OSError), open("/etc/ld.so.cache", "rb") as cache:
        return LIBRARY if LIBRARY.encode() in cache.read() else None
    return None


class _Nvml:
    def __init__(self, path: str) -> None:
        self._library = ctypes.CDLL(path)

    def call(self, function: str, *arguments: object) -> None:
        # An old driver lacks the newer functions.
        if code := getattr(self._library, function, lambda *_: -1)(*arguments):
            raise _Refusal(function, code)

    def numbers(self, function: str, count: int, *arguments: object) -> list[int]:
        results = [c_int() for _ in range(count)]
        self.call(function, *arguments, *map(byref, results))
        return [result.value for result in results]

    def text(self, function: str, device: c_void_p) -> str:
        buffer = ctypes.create_string_buffer(TEXT_BYTES)
        self.call(function, device, buffer, c_uint(TEXT_BYTES))
        return buffer.value.decode("ascii", "replace")

    def handle(self, function: str, *arguments: object) -> c_void_p:
        handle = c_void_p()
        self.call(function, *arguments, byref(handle))
        return handle

    def devices(self) -> Iterator[Device]:
        (count,), hidden = self.numbers("nvmlDeviceGetCount_v2", 1), 0
        for index in range(count):
            try:
                yield from self._usable(
                    self.handle("nvmlDeviceGetHandleByIndex_v2", c_uint(index)), index - hidden
                )
            except _Refusal as refusal:
                # CUDA does not number those that a cgroup hides either.
                hidden += refusal.code == NO_PERMISSION
                print(f"GPU {index} is left out: {refusal}.", file=sys.stderr)

    def _usable(self, gpu: c_void_p, index: int) -> Iterator[Device]:
        uuid = self.text("nvmlDeviceGetUUID", gpu)
        shared = self._shared_properties(gpu)
        for part in self._parts(gpu):
            memory = _Memory()
            self.call("nvmlDeviceGetMemoryInfo", part, byref(memory))
            own = self.text("nvmlDeviceGetUUID", part)
            properties = shared | {
                "DeviceUuid": own.removeprefix("GPU-"),
                "GlobalMemoryMb": memory.total >> 20,
            }
            with suppress(_Refusal):
                properties["DeviceName"] = self.text("nvmlDeviceGetName", part)
            yield Device(index, own, uuid, properties)

    def _shared_properties(self, gpu: c_void_p) -> dict[str, bool | int | float | str]:
        found: dict[str, bool | int | float | str] = {}
        with suppress(_Refusal):
            found["DeviceName"] = self.text("nvmlDeviceGetName", gpu)
        with suppress(_Refusal):
            found["Capability"] = float(
                "{}.{}".format(*self.numbers("nvmlDeviceGetCudaComputeCapability", 2, gpu))
            )
        with suppress(_Refusal):
            (version,) = self.numbers("nvmlSystemGetCudaDriverVersion", 1)
            found["MaxSupportedVersion"] = version
            found["DriverVersion"] = float(f"{version // 1000}.{version % 1000 // 10}")
        found["ECCEnabled"] = False
        with suppress(_Refusal):
            found["ECCEnabled"] = self.numbers("nvmlDeviceGetEccMode", 2, gpu)[0] == 1
        return found

    def _parts(self, gpu: c_void_p) -> Iterator[c_void_p]:
        """A GPU in MIG mode can be used only through its instances."""
        is_divided = False
        with suppress(_Refusal):
            is_divided = self.numbers("nvmlDeviceGetMigMode", 2, gpu)[0] == 1
        if not is_divided:
            yield gpu
            return
        for place in range(self.numbers("nvmlDeviceGetMaxMigDeviceCount", 1, gpu)[0]):
            with suppress(_Refusal):
                yield self.handle("nvmlDeviceGetMigDeviceHandleByIndex", gpu, c_uint(place))


def main(path: str) -> None:
    try:
        nvml = _Nvml(path)
        nvml.call("nvmlInit_v2")
        print(json.dumps(list(nvml.devices())))
    except (OSError, _Refusal) as error:
        if not isinstance(error, _Refusal) or error.code not in NO_DRIVER:
            sys.exit(str(error))
        print("[]")


if __name__ == "__main__":
    main(sys.argv[1])
