"""Text in columns, written as the rows arrive."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from kuntur.cli.records import Cell, Record, cell_rows
from kuntur.cli.terminal import printable

# Columns are sized for this many rows at a time, and only ever widen.
ROWS_PER_PAGE = 4096


class Heading(NamedTuple):
    """A column is as wide as its title, its longest cell or `width`. A title is always on the left."""

    title: str
    width: int = 0
    right: bool = False


class Column(NamedTuple):
    """`attributes` names, with spaces between, all that `cell` reads. Only those are fetched."""

    heading: Heading
    attributes: str
    cell: Cell


def table(
    headings: Sequence[Heading], rows: Iterable[Sequence[str]], *, separator: str = " ", ragged: bool = False
) -> Iterator[str]:
    """Yields the line of titles and a line for each row. If `ragged`, the last column never widens."""
    widths = [max(len(heading.title), heading.width) for heading in headings]
    if ragged:
        widths[-1] = headings[-1].width
    remaining = iter(rows)
    titles: list[str] | None = [printable(heading.title) for heading in headings]
    while (page := list(islice(remaining, ROWS_PER_PAGE))) or titles:
        columns = [_printable_column(cells) for cells in zip(*page, strict=True)]
        for index, cells in enumerate(columns[:-1] if ragged else columns):
            widths[index] = max(widths[index], *map(len, cells))
        if titles:
            yield separator.join(map(str.ljust, titles, widths)) + "\n"
            titles = None
        fields = (f"%{'' if h.right else '-'}{w or ''}s" for h, w in zip(headings, widths, strict=True))
        line = separator.join(fields) + "\n"
        yield from (line % row for row in zip(*columns, strict=True))


def record_table(columns: Sequence[Column], records: Iterable[Record], *, ragged: bool) -> Iterator[str]:
    rows = cell_rows(records, [column.cell for column in columns])
    return table([column.heading for column in columns], rows, ragged=ragged)


def projection(columns: Sequence[Column]) -> list[str]:
    return sorted({name for column in columns for name in column.attributes.split()})


def clipped(lines: Iterable[str], width: int | None) -> Iterable[str]:
    return lines if width is None else (line[:-1][:width] + "\n" for line in lines)


def _printable_column(cells: Sequence[str]) -> Sequence[str]:
    return cells if "".join(cells).isprintable() else [printable(cell) for cell in cells]
