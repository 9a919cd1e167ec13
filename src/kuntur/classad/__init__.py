"""ClassAds, HTCondor's expression language, with the Python interface of its `classad2` module.

>>> job = ClassAd({"RequestCpus": 4, "Requirements": ExprTree("TARGET.Cpus >= RequestCpus")})
>>> ClassAd({"Cpus": 8}).matches(job)
True
"""

from typing import TYPE_CHECKING

__all__ = [
    "ClassAd",
    "ClassAdException",
    "ExprTree",
    "ParserType",
    "Value",
    "parseAds",
    "parseOne",
    "quote",
    "unquote",
]

if TYPE_CHECKING:
    from kuntur.classad.api import (
        ClassAd,
        ClassAdException,
        ExprTree,
        ParserType,
        Value,
        parseAds,
        parseOne,
        quote,
        unquote,
    )
else:
    # Every command imports the engine through this package, and none needs these names.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from kuntur.classad import api

        globals()[name] = value = getattr(api, name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
