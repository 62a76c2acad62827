"""Turns a function into a command that has shared options and prints warnings and errors."""

import dataclasses
import inspect
import re
import sys
import warnings
from collections.abc import Callable
from typing import Any

import typer
from typer.core import TyperCommand

from genboot.cli import mend_cache
from genboot.errors import GenbootError, GenbootWarning

# The library's messages name Python keywords, which the command replaces with its options.
_OPTION_OF_KEYWORD = {
    "n_resamples": "--resamples",
    "n_inner": "--inner",
    "n_pairs": "--pairs",
    "max_false": "--max-false",
    "inner_folds": "--inner-folds",
    "n_subgroups": "--subgroups",
    "max_steps": "--max-steps",
    "learning_rate": "--learning-rate",
    "l1_ratio": "--l1-ratio",
    "n_jobs": "--jobs",
    "confidence_level": "--level",
    "case_weights": "--case-weights",
    "resample_within": "--resample-within",
}
_KEYWORD = re.compile(rf"(?<![\w'])({'|'.join(_OPTION_OF_KEYWORD)})\b(?!')")
_SETTING = re.compile(
    r"""(?<![-\w'(])(--[a-z-]+|weights|method|kind|family|penalty|lam|metric|measure|rule|lambdas)=(?:["']([\w-]+)["']|(?=[\d.]))"""
)

warned: list[str] = []  # The running command's warnings, which a report repeats.


def add_command(app: typer.Typer, function: Callable[..., None]) -> None:
    """Register `function`. A parameter whose type is a dataclass stands for all its fields."""
    own = inspect.signature(function).parameters
    groups: dict[str, Any] = {
        name: p.annotation for name, p in own.items() if dataclasses.is_dataclass(p.annotation)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    def run(**given: Any) -> None:
        warned.clear()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("always", GenbootWarning)
                warnings.showwarning = _show_warning
                for name, group in groups.items():
                    given[name] = group(**{field: given.pop(field) for field in fields[name]})
                function(**given)
        except (GenbootError, OSError, MemoryError) as error:
            if isinstance(error, BrokenPipeError):
                raise  # The pipe was closed, as by `| head`, and typer exits quietly.
            print(f"Error: {_explained(error)}", file=sys.stderr)
            raise typer.Exit(1) from None

    parameters = [p for name in own for p in fields.get(name, {name: own[name]}).values()]
    run.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    )
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    text = inspect.getdoc(function) or ""
    app.command(
        function.__name__, cls=_SectionedCommand, help=text, short_help=text.split("\n")[0]
    )(run)


def in_command_terms(message: str) -> str:
    """Replace the library's keywords in a message with the command's options."""
    message = message.replace("gb.wild_bootstrap", "`genboot test`")
    message = message.replace("gb.permutation_test", "`genboot test --permute`")
    message = _KEYWORD.sub(lambda keyword: _OPTION_OF_KEYWORD[keyword[1]], message)
    return _SETTING.sub(lambda given: f"--{given[1].lstrip('-')} {given[2] or ''}", message)


class _SectionedCommand(TyperCommand):
    """Print help in sections. Typer does that only through rich, which is slow to import."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                title = getattr(parameter, "rich_help_panel", None) or "Options"
                name, text = record
                if parameter.param_type_name == "argument":
                    title, name = "Arguments", name.split()[0]
                sections.setdefault(title, []).append((name, text))
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records, col_max=26)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    from genboot.report.text import printable

    text = in_command_terms(printable(message))
    if not mend_cache(str(message)) and text not in warned:
        warned.append(text)
        print(f"Warning: {text}", file=sys.stderr)


def _explained(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"Cannot use {error.filename!r}: {error.strerror}." if error.filename else str(error)
    if isinstance(error, MemoryError):
        return "The job ran out of memory. Ask for fewer resamples, or use fewer terms."

    from genboot.model.columns import LevelCaseError, StrayCellError
    from genboot.report.text import printable

    message = printable(in_command_terms(str(error)))
    if isinstance(error, StrayCellError):
        return f"{message} To read such cells as missing, add --missing=TEXT."
    if isinstance(error, LevelCaseError):
        return f"{message} The option for that is --categorical COLUMN."
    return message
