"""Kuntur, a batch system that runs HTCondor's jobs unchanged.

The public Python surface is `__version__` and the names in `__all__`, here and in `kuntur.classad` and
`kuntur.htcondor`. Every other module is internal and may change in any release.
"""

__version__ = "0.1.0"

__all__ = [
    "Executor",
    "JobId",
    "JobState",
    "JobStatus",
    "KunturError",
    "KunturWarning",
    "NoPool",
    "Pool",
    "Submission",
    "TaskError",
    "WaitTimeout",
    "connect",
]


# Every process imports this package, and few need these names. `__init__.pyi` has their types.
def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    modules = (import_module(f"kuntur.api.{module}") for module in ("errors", "jobs", "pool", "executor"))
    globals()[name] = value = next(getattr(module, name) for module in modules if hasattr(module, name))
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
