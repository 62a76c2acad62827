"""A result's summary, for terminals and notebooks."""

import html
import textwrap
from dataclasses import dataclass

import pandas as pd
from rich.cells import cell_len

from genboot.report.text import printable, spelled_table

_TEXT_WIDTH = 88
_LONGEST_LABEL = 48


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """What a result says, ready to print or to show in a notebook.

    Attributes:
        title: What was done.
        facts: Short labelled facts about the data and the run.
        table: The figures, at full precision.
        notes: Sentences that a reader of the table needs.
    """

    title: str
    facts: dict[str, str]
    table: pd.DataFrame
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        labels = _left([printable(label) for label in self.facts])
        facts = [
            _wrapped(f"{label}  {printable(value)}", indent=cell_len(label) + 2)
            for label, value in zip(labels, self.facts.values(), strict=True)
        ]
        notes = [_wrapped(printable(note), indent=0) for note in self.notes]
        parts = [[printable(self.title)], facts, self._table_lines(), notes]
        return "\n\n".join("\n".join(lines) for lines in parts if lines)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return f"<div><p><strong>{_escaped(self.title)}</strong></p>{self.to_html()}</div>"

    def to_html(self) -> str:
        """The facts, the table and the notes as an HTML fragment."""
        left = ' style="text-align: left"'
        facts = "".join(
            f'<tr><th scope="row"{left}>{_escaped(label)}</th><td{left}>{_escaped(value)}</td></tr>'
            for label, value in self.facts.items()
        )
        header, rows = spelled_table(self.table)
        n_labels = self.table.index.nlevels
        head = "".join(
            f'<th scope="col"{left if position < n_labels else ""}>{_escaped(name)}</th>'
            for position, name in enumerate(header)
        )
        body = "".join(
            "<tr>"
            + "".join(f'<th scope="row"{left}>{_escaped(cell)}</th>' for cell in row[:n_labels])
            + "".join(f"<td>{_escaped(cell)}</td>" for cell in row[n_labels:])
            + "</tr>"
            for row in rows
        )
        return (
            f'<table class="facts">{facts}</table>'
            f'<table class="figures"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'
            + "".join(f'<p class="note">{_escaped(note)}</p>' for note in self.notes)
        )

    def _table_lines(self) -> list[str]:
        if self.table.empty:
            return []
        header, rows = spelled_table(self.table)
        is_number = [False] * self.table.index.nlevels
        is_number += [dtype.kind in "fiu" for dtype in self.table.dtypes]
        # One very long name gets a line to itself, or it would push every row off the screen.
        above = [row[0] if cell_len(row[0]) > _LONGEST_LABEL else "" for row in rows]
        rows = [["", *row[1:]] if name else row for name, row in zip(above, rows, strict=True)]
        columns = []
        for name, cells, numeric in zip(header, zip(*rows, strict=True), is_number, strict=True):
            columns.append(_right([name, *_on_point(cells)]) if numeric else _left([name, *cells]))
        head, *body = ("  ".join(cells) for cells in zip(*columns, strict=True))
        body = [f"{name}\n{line}" if name else line for name, line in zip(above, body, strict=True)]
        return [line.rstrip() for line in (head, "-" * cell_len(head), *body)]


def _wrapped(text: str, indent: int) -> str:
    return textwrap.fill(
        text,
        _TEXT_WIDTH,
        subsequent_indent=" " * indent,
        break_on_hyphens=False,
        break_long_words=False,
    )


def _left(cells: list[str]) -> list[str]:
    width = max(map(cell_len, cells), default=0)
    return [cell + " " * (width - cell_len(cell)) for cell in cells]


def _right(cells: list[str]) -> list[str]:
    width = max(map(cell_len, cells))
    return [" " * (width - cell_len(cell)) + cell for cell in cells]


def _on_point(numbers: tuple[str, ...]) -> list[str]:
    """Pad on the right, so that right-aligned numbers line up on their decimal points."""
    tails = [len(number) - len(number.partition(".")[0]) for number in numbers]
    longest = max(tails)
    return [number + " " * (longest - tail) for number, tail in zip(numbers, tails, strict=True)]


def _escaped(text: object) -> str:
    # Notebooks typeset whatever lies between two dollar signs, unless an element parts them.
    return html.escape(printable(text)).replace("$", "<span>$</span>")
