"""Sums up the state for people to look at. Nothing here changes it."""

from collections.abc import Generator
from typing import TypeVar

T = TypeVar("T")

Sliced = Generator[None, None, T]
"""Work that yields wherever its caller may pause, while the state moves on."""
