"""The list of commands."""

from typing import Annotated

import typer

import genboot
from genboot.cli.bootstrap import bootstrap
from genboot.cli.command import add_command
from genboot.cli.cv import cv
from genboot.cli.quantiles import quantiles
from genboot.cli.stability import stability
from genboot.cli.testing import test
from genboot.cli.train import train
from genboot.cli.validate import validate

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (bootstrap, cv, quantiles, stability, test, train, validate):
    add_command(app, command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"genboot {genboot.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Fast resampling inference for regression models.

    \b
    For example:
      genboot bootstrap survey.csv "vote ~ age + C(region)" --family binomial
    """
