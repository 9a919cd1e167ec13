"""Calls into Windows's libraries."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes.wintypes import BOOL, DWORD, HANDLE, LONG
from functools import cache
from typing import Any

Function = Callable[..., Any]
POINTER = ctypes.c_void_p


_INVALID_HANDLE = HANDLE(-1).value


@cache
def _library(name: str) -> ctypes.WinDLL:
    return ctypes.WinDLL(name, use_last_error=True)


def unchecked(name: str, result: Any, *arguments: Any) -> Function:
    """`name` is as in `kernel32.CloseHandle`. The library is loaded by the first call."""

    @cache
    def find() -> Function:
        library, _, symbol = name.partition(".")
        function = _library(library)[symbol]
        function.restype, function.argtypes = result, arguments
        return function

    return lambda *values: find()(*values)


def checked(name: str, result: Any, *arguments: Any) -> Function:
    """A function that returns zero, or no handle, when it fails. This one raises OSError then."""
    function = unchecked(name, result, *arguments)

    def call(*values: Any) -> Any:
        if not (answer := function(*values)) or answer == _INVALID_HANDLE:
            raise ctypes.WinError(ctypes.get_last_error())
        return answer

    return call


def kernel(name: str, *arguments: Any) -> Function:
    """A function of ntdll, which returns a status."""
    function = unchecked(f"ntdll.{name}", LONG, *arguments)

    def call(*values: Any) -> None:
        if (status := function(*values)) < 0:
            raise ctypes.WinError(_error_of_status(status))

    return call


_error_of_status = unchecked("ntdll.RtlNtStatusToDosError", DWORD, LONG)
close_handle = unchecked("kernel32.CloseHandle", BOOL, HANDLE)
open_process = checked("kernel32.OpenProcess", HANDLE, DWORD, BOOL, DWORD)
this_process = unchecked("kernel32.GetCurrentProcess", HANDLE)


@contextmanager
def closing(handle: int) -> Iterator[int]:
    try:
        yield handle
    finally:
        close_handle(handle)
