"""From bytes to lines, however an editor saved them."""

import codecs

from kuntur.errors import InputError, Location

# UTF-32 comes first because its little-endian mark begins with UTF-16's.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# Colour codes (escape) and the separators of item rows (0x1c to 0x1f) do occur in text.
_NOT_TEXT = "\0\1\2\3\4\5\6"
_BLANKS = " \t\f\v\N{NO-BREAK SPACE}"
_BYTE_ORDER_MARK = "\ufeff"
_DOS_END_OF_FILE = "\x1a"


def decode(data: bytes, name: str) -> str:
    """The text of a file, with `\\n` for every kind of line end."""
    text = _decode(data).replace("\r\n", "\n").replace("\r", "\n")
    # Files that were joined with `cat` have marks in the middle too.
    text = text.replace(_BYTE_ORDER_MARK, "").rstrip(_DOS_END_OF_FILE)
    if found := [text.index(control) for control in _NOT_TEXT if control in text]:
        raise InputError(
            Location(name, text.count("\n", 0, min(found)) + 1),
            cause=f"this is not plain text: it holds the control character {ord(text[min(found)]):#04x}",
            remedy="Check that it is the right file, and save it as plain text",
        )
    return text


def _decode(data: bytes) -> str:
    for encoding in (_wide_encoding(data) or "utf-8", "cp1252"):
        try:
            return data.decode(encoding)
        except UnicodeDecodeError:
            continue
    return data.decode("latin-1")


def _wide_encoding(data: bytes) -> str | None:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows by the zero half of each ASCII character.
    head = data[:200]
    for zeros, encoding in ((head[1::2], "utf-16-le"), (head[0::2], "utf-16-be")):
        if zeros.count(0) > len(zeros) // 2:
            return encoding
    return None


def item_lines(text: str) -> list[str]:
    """The lines of a file of items, which has no comments."""
    lines = [line.strip(_BLANKS) for line in text.split("\n")]
    if "\\" in text:
        lines = "\n".join(lines).replace("\\\n", "").split("\n")
    return lines


class Lines:
    """Iterates over a text's trimmed lines, less blanks and comments, and joins continued ones."""

    def __init__(self, text: str, name: str, first_line: int = 1) -> None:
        self.name = name
        self._numbered = enumerate(text.split("\n"), first_line)
        self._number = 0

    @property
    def where(self) -> Location:
        """Where the latest line began."""
        return Location(self.name, self._number)

    def __iter__(self) -> "Lines":
        return self

    def __next__(self) -> str:
        for number, line in self._numbered:
            self._number, line = number, line.strip(_BLANKS)
            if line.startswith("#"):
                continue
            if line.endswith("\\"):
                line = self._continued(line)
            if line and not line.isspace():
                return line
        raise StopIteration

    def _continued(self, first: str) -> str:
        """A comment adds nothing to a continued line, and ends it unless it is continued itself."""
        pieces = [first[:-1]]
        for _, line in self._numbered:
            line = line.strip(_BLANKS)
            if not line.startswith("#"):
                pieces.append(line.removesuffix("\\"))
            if not line.endswith("\\"):
                break
        return "".join(pieces).strip(_BLANKS)
