"""HTCondor's exceptions, and what is said of the parts of `htcondor2` that Kuntur lacks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from kuntur.api.errors import KunturError, NoPool


class HTCondorException(KunturError):
    """The pool, or the reader of a description, has refused."""


class HTCondorIOError(HTCondorException, OSError):
    """The pool or a log cannot be reached. The name is from the older module `htcondor`."""


@contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except HTCondorException:
        raise
    except NoPool as error:
        raise HTCondorIOError(str(error)) from None
    except KunturError as error:
        raise HTCondorException(str(error)) from None


def lacks(what: str) -> str:
    return f"kuntur.htcondor does not offer {what}. Kuntur's docs/api.md lists what it has."


def not_offered(name: str) -> AttributeError:
    """An AttributeError, so that a script that looks with `hasattr` learns the truth."""
    return AttributeError(lacks(name))


class Partial:
    """A class that has only some of its namesake's methods."""

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            raise not_offered(f"{type(self).__name__}.{name}")
