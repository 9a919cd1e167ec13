"""Messages, cut down to what a person who reads a trace needs."""

from enum import Enum

from msgspec import Struct

_LEFT_OUT = {"ad", "ticket", "capacity", "usage", "report", "plan", "allocation", "owner", "load", "scratch"}
_LEFT_OUT |= {"job_ticket", "environment", "account", "memory_limit_mib", "disk_limit_kib", "provisioned"}


def brief(value):
    if isinstance(value, Struct):
        fields = ((name, getattr(value, name)) for name in value.__struct_fields__ if name not in _LEFT_OUT)
        return f"{type(value).__name__}({', '.join(f'{name}={brief(of)}' for name, of in fields if of)})"
    if isinstance(value, list):
        return f"[{', '.join(map(brief, value))}]"
    if isinstance(value, Enum):
        return value.name
    return f"{value:.2f}" if isinstance(value, float) else str(value)
