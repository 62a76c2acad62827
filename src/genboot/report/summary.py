"""A result's summary, for terminals and notebooks."""

import html
import math
import re
import textwrap
from dataclasses import dataclass
from typing import Any

import pandas as pd
from rich.cells import cell_len, set_cell_size

from genboot.report.text import formatted_columns, printable, render_template

_TEXT_WIDTH = 88
_LONGEST_LABEL = 48
_LATEX = str.maketrans(
    {"\x00": "{}", "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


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
        labels = _padded([printable(label) for label in self.facts])
        facts = [
            _wrapped(f"{label}  {printable(value)}", indent=cell_len(label) + 2)
            for label, value in zip(labels, self.facts.values(), strict=True)
        ]
        notes = [_wrapped(printable(note), indent=0) for note in self.notes]
        parts = [[printable(self.title)], facts, _table_lines(self.table), notes]
        return "\n\n".join("\n".join(lines) for lines in parts if lines)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return f"<div><p><strong>{_escaped(self.title)}</strong></p>{self.to_html()}</div>"

    def to_html(self) -> str:
        """The facts, the table and the notes as an HTML fragment."""
        header, *rows = zip(*formatted_columns(self.table), strict=True)
        content = {"header": header, "rows": rows, "n_labels": self.table.index.nlevels}
        return render_template("summary.html", {"summary": self, **content}, finalize=_escaped)

    def to_latex(self, **keywords: Any) -> str:
        """The table for LaTeX's booktabs. `keywords`, such as `caption`, go to pandas."""
        # An empty group keeps a leading [ or * from being read as part of the line break before it.
        table = self._rounded().replace(r"^(?=[\[*])", "\x00", regex=True)
        alignment = "l" * (n := self.table.index.nlevels) + "r" * (table.shape[1] - n)
        options = {"index": False, "escape": True, "column_format": alignment} | keywords
        head, rule, rest = table.to_latex(**options).partition(r"\toprule")
        return head + rule + rest.translate(_LATEX)

    def to_markdown(self) -> str:
        """The table in Markdown."""
        table = self._rounded().map(_plain_markdown).rename(columns=_plain_markdown)
        sides = ["left"] * (n := self.table.index.nlevels) + ["right"] * (table.shape[1] - n)
        return table.to_markdown(index=False, disable_numparse=True, colalign=sides)

    def _rounded(self) -> pd.DataFrame:
        header, *rows = zip(*formatted_columns(self.table), strict=True)
        return pd.DataFrame(rows, columns=list(header), dtype=object)


def _plain_markdown(text: str) -> str:
    return re.sub(
        r"[\\`*\[\]|$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", html.escape(text, quote=False)
    )


def _table_lines(table: pd.DataFrame) -> list[str]:
    """pandas aligns the figures. rich pads the labels, which may hold wide or combining marks."""
    if table.empty:
        return []
    columns, n_labels = formatted_columns(table), table.index.nlevels
    labels = [_padded(columns[0], _LONGEST_LABEL), *map(_padded, columns[1:n_labels])]
    figures = pd.DataFrame(map(_on_decimal_point, columns[n_labels:]), dtype=object).T
    text = figures.to_string(header=False, index=False, formatters=[" {}".format] * table.shape[1])
    rows = zip(*labels, text.split("\n"), strict=True)
    head, *body = (f"{'  '.join(names)} {numbers}".rstrip() for *names, numbers in rows)
    return [head, "-" * cell_len(head), *body]


def _wrapped(text: str, indent: int) -> str:
    return textwrap.fill(
        text,
        _TEXT_WIDTH,
        subsequent_indent=" " * indent,
        break_on_hyphens=False,
        break_long_words=False,
    )


def _padded(cells: list[str], longest: float = math.inf) -> list[str]:
    """Pad to one width. A cell over `longest` gets its own line, so it widens no other row."""
    width = max((size for size in map(cell_len, cells) if size <= longest), default=0)
    return [
        set_cell_size(cell, width) if cell_len(cell) <= width else f"{cell}\n{' ' * width}"
        for cell in cells
    ]


def _on_decimal_point(column: list[str]) -> list[str]:
    """Pad on the right, so that right-aligned numbers line up on their decimal points."""
    parts = [cell.partition(".") for cell in column[1:]]
    width = max(len(point + decimals) for _, point, decimals in parts)
    return [column[0], *(whole + (point + rest).ljust(width) for whole, point, rest in parts)]


def _escaped(text: object) -> str:
    # Notebooks typeset whatever lies between two dollar signs, unless each is in its own tag.
    return html.escape(printable(text)).replace("$", "<span>$</span>")
