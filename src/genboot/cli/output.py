"""The options that say where a result goes, and sending it there."""

import dataclasses
import io
import os
import shlex
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

lazy from matplotlib.figure import Figure

from genboot.cli.command import in_command_terms, warned
from genboot.cli.options import option
from genboot.errors import GenbootError
lazy from genboot.report.summary import Summary

Plots = Mapping[str, Callable[[], "Figure"]]

_IMAGE_SUFFIXES = (".png", ".svg", ".pdf")
# matplotlib's own font has no Chinese, Japanese or Korean. These come with the usual systems.
_FALLBACK_FONTS = (
    "Noto Sans CJK JP",
    "Arial Unicode MS",
    "Microsoft YaHei",
    "Yu Gothic",
    "Malgun Gothic",
)


@dataclass(frozen=True)
class OutputOptions:
    """The format of standard output, and the files to write."""

    format: Annotated[
        Literal["table", "csv", "json", "markdown", "latex"],
        option("How to print the result.", None, "Output"),
    ] = "table"
    plot: Annotated[
        Path | None, option("Save the main plot as .png, .svg or .pdf.", "FILE", "Output")
    ] = None
    report: Annotated[
        Path | None, option("Save one self-contained page of everything.", "FILE.html", "Output")
    ] = None
    save: Annotated[
        Path | None, option("Save the result itself, which genboot.load opens.", "FILE", "Output")
    ] = None

    def __post_init__(self) -> None:
        # The suffixes also stop a mistyped name from overwriting the data file.
        for name, path, suffixes in (
            ("--plot", self.plot, _IMAGE_SUFFIXES),
            ("--report", self.report, (".html", ".htm")),
        ):
            if path is not None:
                if path.suffix.lower() not in suffixes:
                    raise GenbootError(f"The file for {name} must end in {' or '.join(suffixes)}.")
                _require_writable(path)
        if self.save is not None:
            _require_writable(self.save)
            _require_replaceable(self.save)

    def show(self, result: Any, summary: Summary, plots: Plots, seed: int | None) -> None:
        """Print a result, then write the files that were asked for.

        Args:
            result: Has `save` and, if a generator made it, `audit` and `generator`.
            summary: The result's summary.
            plots: Functions that draw its figures, by caption. The first is the one for --plot.
            seed: The job's seed.
        """
        from genboot.report.formats import as_csv, as_json
        from genboot.report.text import printable

        summary = dataclasses.replace(
            summary,
            facts=summary.facts | {"Seed": str(seed)},
            notes=tuple(map(in_command_terms, summary.notes)),
        )
        if self.save is not None:
            result.save(self.save)
        if self.format == "json":
            audit = getattr(result, "audit", None)
            audit = audit and audit.describe() | {"passed": audit.passed}
            text = as_json(summary, seed=seed, audit=audit, warnings=warned)
        elif self.format != "table":
            writers = {"markdown": summary.to_markdown, "latex": summary.to_latex}
            text = (
                as_csv(summary) if self.format == "csv" else writers[self.format]().rstrip() + "\n"
            )
            # A bare table has no place for notes, so they go to standard error.
            for note in summary.notes:
                if not any(note in warning for warning in warned):
                    print(f"Note: {printable(note)}", file=sys.stderr)
        else:
            text = f"{summary}\n"
        try:
            print(text, end="", flush=True)
        finally:  # write the files even if the pipe was closed, as by `| head`
            if self.plot is not None or self.report is not None:
                self._draw(summary, plots, getattr(result, "generator", None))

    def _draw(self, summary: Summary, plots: Plots, generator: Any) -> None:
        from matplotlib import font_manager, rc_context, rcParams

        from genboot.report.page import render_page
        from genboot.storage import write_atomically

        cautions = [warning for warning in warned if warning not in " ".join(summary.notes)]
        fonts = [font for font in _FALLBACK_FONTS if font in font_manager.get_font_names()]
        with rc_context({"font.family": [*rcParams["font.family"], *fonts]}):
            if self.plot is not None:
                if not plots:
                    raise GenbootError("This result has nothing to plot. Leave out --plot.")
                image = io.BytesIO()
                next(iter(plots.values()))().savefig(image, format=self.plot.suffix[1:], dpi=200)
                write_atomically(self.plot, image.getvalue())
            if self.report is not None:
                summaries = [summary]
                if generator is not None:
                    summaries.append(_audit_summary(generator, summary))
                    plots = {**plots, "Training": generator.plot} if generator.steps else plots
                page = render_page(
                    summaries,
                    {caption: draw() for caption, draw in plots.items()},
                    _provenance(summary.facts["Seed"]),
                    cautions,
                )
                write_atomically(self.report, page.encode(errors="backslashreplace"))


def _audit_summary(generator: Any, shown: Summary) -> Summary:
    own = generator.summary()
    facts = {
        label: text
        for label, text in own.facts.items()
        if label not in shown.facts or label == "Audit"
    }
    note = "se_ratio is the generator's standard error over the exact solver's, on fresh weights."
    return dataclasses.replace(own, title="Audit", facts=facts, notes=(*own.notes, note))


def _provenance(seed: str) -> dict[str, str]:
    words = ["genboot", *sys.argv[1:]]
    if not any(word.startswith("--seed") for word in words):
        words += ["--seed", seed]
    return {"Command": shlex.join(words), "Seed": seed}


def _require_replaceable(path: Path) -> None:
    from genboot import storage

    if path.is_file() and path.stat().st_size:
        try:
            storage.read(path)
        except GenbootError:
            raise GenbootError(
                f"--save would replace {path}, which is not a genboot file. Choose another name."
            ) from None


def _require_writable(path: Path) -> None:
    """Refuse a path that cannot be written, before any work is done."""
    if not path.parent.is_dir():
        raise GenbootError(
            f"Cannot write {path}: there is no folder {path.parent}. Create it first."
        )
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise GenbootError(
            f"Cannot write {path}: it is a folder, or its folder is read-only. Choose another path."
        )
