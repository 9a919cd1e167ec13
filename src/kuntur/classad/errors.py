"""What the ClassAd package raises."""

from kuntur.errors import KunturError

_EXCERPT_LENGTH = 30


class ClassAdException(KunturError):
    """Text does not parse, or a Python value has no ClassAd form."""


class ExpressionError(ClassAdException):
    """`text` stops making sense at `offset`, counted in characters from 0."""

    def __init__(self, cause: str, offset: int = 0, text: str = "") -> None:
        super().__init__(cause, offset)
        self.cause = cause
        self.offset = offset
        self._excerpt = text[max(0, offset - _EXCERPT_LENGTH) : offset + _EXCERPT_LENGTH]

    def __str__(self) -> str:
        near = f", near {self._excerpt!r}" if self._excerpt else ""
        return f"{self.cause} at character {self.offset + 1}{near}"


class BadArgument(Exception):
    """Makes the function call under way an ERROR."""


class LimitExceeded(Exception):
    """Ends a whole evaluation. Were it a mere ERROR value, `isError` could carry on after it."""
