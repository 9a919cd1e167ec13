"""The errors that a person can mend. `assert` and other exceptions are for our own bugs."""


class KunturError(Exception):
    """Shown as it is, with no traceback, so the text gives the cause and the remedy."""


class Location:
    """A line of a file that a person wrote. Line 0 stands for the file as a whole."""

    __slots__ = ("file", "line")

    def __init__(self, file: str, line: int = 0) -> None:
        self.file = file
        self.line = line

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class InputError(KunturError):
    """A mistake at a known place: `align.sub:7: cause. Remedy.`"""

    def __init__(self, where: Location, *, cause: str, remedy: str) -> None:
        super().__init__(f"{where}: {cause}. {remedy}.")
        self.where = where
        self.cause = cause
        self.remedy = remedy
