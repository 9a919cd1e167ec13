"""How scalars, names and brackets are written, in each of the styles that ClassAds are printed in."""

import math
import re
from collections.abc import Iterable

from kuntur.classad.times import AbsTime, RelTime
from kuntur.classad.values import Scalar, Special, from_bytes, to_bytes

KEYWORDS = frozenset({"error", "false", "is", "isnt", "true", "undefined"})

_CONTROL_LETTERS = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v", strict=True))
_ESCAPES = {chr(byte): "\\" + chr(letter) for letter, byte in _CONTROL_LETTERS.items()} | {
    "\\": "\\\\",
    # No escape can stand for NUL, and what `quote` returns must parse.
    "\0": "\ufffd",
}
_UNSAFE = r"[\\\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]"
_UNSAFE_IN_ASCII = r"\\|[^ -~]"


def is_attribute_name(name: str) -> bool:
    """Whether `name` can stand without quotes on the left of `=`."""
    return name.isascii() and name.isidentifier() and name.lower() not in KEYWORDS


def quote(string: str) -> str:
    """The canonical literal for `string`."""
    if string.isprintable() and "\\" not in string and '"' not in string:
        return f'"{string}"'
    return CANONICAL.string(string)


def escape(string: str, unsafe: str = _UNSAFE) -> str:
    """Escape backslashes, and whatever a line of UTF-8 cannot safely hold. Quotes are left alone."""
    if not string.isascii():
        string = from_bytes(to_bytes(string))  # Stray bytes side by side may make a character.
    return re.sub(unsafe, _escape_character, string)


def _escape_character(match: re.Match[str]) -> str:
    return _ESCAPES.get(match[0]) or "".join(f"\\{byte:03o}" for byte in to_bytes(match[0]))


def unescape(body: str) -> str:
    """The string that `body` spells between quotes. Octal escapes stand for bytes."""
    if body.isascii() and "\\" not in body:
        return body
    return from_bytes(re.sub(rb"(?s)\\(?:([0-3][0-7]{2}|[0-7]{1,2})|(.))", _unescape_byte, to_bytes(body)))


def _unescape_byte(match: re.Match[bytes]) -> bytes:
    octal, other = match.groups()
    return bytes([int(octal, 8) if octal else _CONTROL_LETTERS.get(other[0], other[0])])


class Style:
    """HTCondor's new syntax, on one line. The other styles say how they differ from it."""

    unsafe = _UNSAFE_IN_ASCII

    def scalar(self, value: Scalar) -> str:
        if isinstance(value, str):
            return self.string(value)
        if isinstance(value, bool):
            return "true" if value else "false"
        if isinstance(value, int):
            return str(value)
        if isinstance(value, float):
            return self.real(value) if math.isfinite(value) else f'real("{name_non_finite(value)}")'
        return value.value if isinstance(value, Special) else self.time(value)

    def string(self, string: str) -> str:
        return '"' + escape(string, self.unsafe).replace('"', '\\"') + '"'

    def real(self, real: float) -> str:
        return f"{real:.15E}" if real else f"{real:.1f}"

    def time(self, time: AbsTime | RelTime) -> str:
        return f'absTime("{time}")' if isinstance(time, AbsTime) else f'relTime("{time}")'

    def name(self, name: str) -> str:
        if is_attribute_name(name):
            return name
        return "'" + escape(name, self.unsafe).replace("'", "\\'") + "'"

    def operator(self, operator: str) -> str:
        return operator

    def list(self, members: Iterable[str]) -> str:
        return "{ " + ",".join(members) + " }"

    def record(self, bindings: Iterable[str]) -> str:
        return "[ " + "; ".join(bindings) + " ]"


class _Canonical(Style):
    """Leaves UTF-8 readable, and spells a value out further where HTCondor's text would lose some of it."""

    unsafe = _UNSAFE

    def real(self, real: float) -> str:
        text = super().real(real)
        return text if float(text) == real else f"{real:.16E}"

    def time(self, time: AbsTime | RelTime) -> str:
        if isinstance(time, RelTime):  # Given a string, relTime would return a real.
            return f"relTime({self.scalar(int(time.seconds) if time.seconds.is_integer() else time.seconds)})"
        exact = AbsTime.parse(str(time)) == time
        return super().time(time) if exact else f"absTime({time.seconds},{time.offset})"


class _Old(Style):
    """The syntax of submit files and `-long`, in which only a quote can be escaped."""

    unsafe = _UNSAFE

    def string(self, string: str) -> str:
        # HTCondor writes a line break as it is, which lets one attribute's value forge another attribute.
        return '"' + string.replace('"', '\\"').replace("\n", "\\n").replace("\r", "\\r") + '"'

    def real(self, real: float) -> str:
        text = f"{real:.16G}"
        return text if "." in text or "E" in text else text + ".0"

    def operator(self, operator: str) -> str:
        return {"is": "=?=", "isnt": "=!="}.get(operator, operator)


class _Pretty(Style):
    """One member or attribute to a line."""

    def list(self, members: Iterable[str]) -> str:
        return _block("{", ",".join("\n" + member for member in members), "}", indent=3)

    def record(self, bindings: Iterable[str]) -> str:
        return _block("[", "; ".join("\n" + binding for binding in bindings), "]", indent=4)


def _block(opening: str, lines: str, closing: str, *, indent: int) -> str:
    margin = "\n" + " " * indent
    return margin + opening + lines.replace("\n", margin + " " * indent) + margin + closing


def name_non_finite(real: float) -> str:
    return "NaN" if math.isnan(real) else "INF" if real > 0 else "-INF"


NEW = Style()
CANONICAL = _Canonical()
OLD = _Old()
PRETTY = _Pretty()
