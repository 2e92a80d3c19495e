"""Results that show themselves as a table, in text and in HTML."""

from html import escape
from typing import NamedTuple

from jaxlin.core.record import Record


class Table(NamedTuple):
    """A table of text."""

    title: str
    head: list[str]
    rows: list[list[str]]
    """The first cell of each is its name."""
    notes: list[str]


class Tabular(Record):
    """A result that prints as the table which it describes."""

    def _table(self) -> Table:
        raise NotImplementedError

    def __repr__(self) -> str:
        title, head, rows, notes = self._table()
        left, *widths = (max(map(len, column)) for column in zip(head, *rows, strict=True))
        lines = [
            "  ".join([name.ljust(left), *map(str.rjust, cells, widths, strict=True)]).rstrip()
            for name, *cells in [head, *rows]
        ]
        return "\n".join([title, *lines, *notes])

    def to_html(self) -> str:
        """The table, with every name escaped. Notebooks show it by themselves."""
        title, head, rows, notes = self._table()

        def row(tag: str, cells: list[str]) -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        return (
            f"<table><caption>{escape(title)}</caption><thead>{row('th', head)}</thead><tbody>"
            + "".join(row("td", cells) for cells in rows)
            + "</tbody></table>"
            + "".join(f"<p>{escape(note)}</p>" for note in notes)
        )

    _repr_html_ = to_html
