"""The option groups that commands share. A command takes one as a parameter of that type."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import genboot as gb
from genboot.errors import GenbootError
lazy from genboot.model.model import Model


def option(help: str, metavar: str | None = None, section: str | None = None, **more: Any) -> Any:
    """An option, to annotate a parameter with."""
    return typer.Option(help=help, metavar=metavar, rich_help_panel=section, **more)


def numbers(name: str, text: str | None) -> list[float] | None:
    """Read the value of the option `name` as a list."""
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise GenbootError(f"{name} takes numbers between commas, not {text!r}.") from None


_MODEL, _FILE, _RUN = "The model", "Reading the file", "Running"

Resamples = Annotated[int, option("How many resamples to draw.", "B")]
Level = Annotated[float, option("The confidence level, between 0 and 1.", "LEVEL")]
Inner = Annotated[
    str,
    option(
        "Inner resamples of each, for a double bootstrap. auto corrects the intervals where they "
        "would cover too seldom, and 0 never does.",
        "C",
    ),
]
Stepdown = Annotated[bool, option("Add p-values that allow for testing all the terms.")]
Kind = Annotated[
    str | None,
    option(
        "The interval: percentile, basic, normal or bca; with --inner also calibrated, symmetric "
        "or studentized. By default, the best that the job allows.",
        "KIND",
    ),
]
Lam = Annotated[float | None, option("The penalty's weight λ.", "LAMBDA", _MODEL)]


def checked_inner(inner: str, level: float, kind: str | None) -> int | str:
    """Read --inner. An interval that cannot be had is refused before the work, and not after."""
    from genboot.inference.intervals import KINDS
    from genboot.limits import require_choice, require_share

    if inner != "auto" and not inner.isdecimal():
        raise GenbootError(f"--inner is auto or a count, not {inner!r}.")
    require_share("--level", level)
    if kind is not None:
        interval = KINDS[require_choice("--kind", kind.lower(), tuple(KINDS))]
        if interval.needs_inner and (inner == "auto" or not int(inner)):
            raise GenbootError(f"--kind {kind} needs the double bootstrap: add --inner 1000.")
    return inner if inner == "auto" else int(inner)


@dataclass(frozen=True)
class DataOptions:
    """The file, the formula and the sampling design."""

    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE",
            help="CSV, Excel, Parquet, Stata, SPSS or SAS data; - for standard input.",
        ),
    ]
    formula: Annotated[
        str,
        typer.Argument(
            metavar="FORMULA", help="In quotes, such as 'y ~ x + C(group) + `two words`'."
        ),
    ]
    offset: Annotated[str | None, option("Added to the linear predictor.", "COLUMN", _MODEL)] = None
    case_weights: Annotated[str | None, option("Sampling weights.", "COLUMN", _MODEL)] = None
    frequencies: Annotated[
        str | None, option("How many individuals each row stands for.", "COLUMN", _MODEL)
    ] = None
    cluster: Annotated[
        list[str] | None,
        option("Groups that are drawn whole. `genboot test` takes two.", "COLUMN", _MODEL),
    ] = None
    resample_within: Annotated[
        str | None, option("Strata that are resampled apart.", "COLUMN", _MODEL)
    ] = None
    missing: Annotated[
        list[str] | None,
        option(
            "A cell that means missing, besides blank, NA and the like. Repeatable.", "TEXT", _FILE
        ),
    ] = None
    categorical: Annotated[
        list[str] | None,
        option("Take a column's cells as levels, just as written. Repeatable.", "COLUMN", _FILE),
    ] = None
    decimal: Annotated[
        Literal["point", "comma"] | None,
        option("The decimal mark. The other one then separates thousands.", None, _FILE),
    ] = None
    encoding: Annotated[str, option("Such as cp1252 or utf-16.", "NAME", _FILE)] = "utf-8"
    separator: Annotated[
        str | None, option("One character, or 'tab'. Found from the header.", "CHAR", _FILE)
    ] = None
    sheet: Annotated[
        str | None, option("By default, the one with the formula's columns.", "NAME", _FILE)
    ] = None
    header_row: Annotated[
        int | None,
        option("By default, the row that names the formula's columns.", "ROW", _FILE, min=1),
    ] = None
    last_row: Annotated[
        int | None, option("Ignore totals or notes below this row.", "ROW", _FILE, min=1)
    ] = None

    def model(
        self,
        family: Any = "gaussian",
        folds: str | None = None,
        weights: Sequence[str] = (),
        **keywords: Any,
    ) -> Model:
        """Read the file, with any columns of `folds` or `weights`, and make the model."""
        from genboot.cli.reading.files import read_table
        from genboot.cli.reading.layout import Dialect
        from genboot.cli.reading.uses import Uses
        from genboot.model.formula.parsing import groups_named, parse

        roles = ("offset", "case_weights", "frequencies", "cluster", "resample_within")
        extras = {role: getattr(self, role) or None for role in roles}
        separator = "\t" if self.separator in ("tab", "\\t") else self.separator
        if separator is not None and len(separator.encode()) != 1:
            raise GenbootError(f"--separator is one ASCII character or 'tab', not {separator!r}.")
        dialect = Dialect(
            encoding=self.encoding,
            separator=separator,
            decimal=self.decimal and {"point": ".", "comma": ","}[self.decimal],
            sheet=self.sheet,
            header_row=self.header_row,
            last_row=self.last_row,
            missing=self.missing or (),
            categorical=self.categorical or (),
        )
        groups = (
            *(self.cluster or ()),
            self.resample_within,
            getattr(family, "strata", None),
            folds,
            *groups_named(self.formula),
        )
        amounts = self.offset, self.case_weights, self.frequencies, *weights
        uses = Uses(self.formula, list(filter(None, groups)), list(filter(None, amounts)))
        frame = read_table(self.file, uses, dialect)
        formula = self.formula
        parsed = folds and parse(formula, list(frame.columns))
        if parsed and folds in parsed.implied and not parsed.absorbed:
            formula += f" - `{folds}`"  # The model does not know which column holds the folds.
        return gb.Model(formula, frame, family, **extras, **keywords)


@dataclass(frozen=True)
class FamilyOptions:
    """The loss."""

    family: Annotated[
        str,
        option(
            "gaussian, binomial, probit, cloglog, poisson, negbin, gamma, tweedie, ordinal, "
            "multinomial, lad, quantile, huber or cox.",
            "NAME",
            _MODEL,
        ),
    ] = "gaussian"
    power: Annotated[
        float | None, option("Tweedie's variance power. By default, 1.5.", "POWER", _MODEL)
    ] = None
    tau: Annotated[float | None, option("The quantile family's level.", "TAU", _MODEL)] = None
    delta: Annotated[
        float | None, option("Huber's threshold. By default, from the residuals.", "SIZE", _MODEL)
    ] = None
    ties: Annotated[
        Literal["efron", "breslow"] | None, option("Cox's ties. By default, efron.", None, _MODEL)
    ] = None
    strata: Annotated[str | None, option("Cox's separate baselines.", "COLUMN", _MODEL)] = None

    def chosen(self) -> Any:
        """The `family` argument of `Model`."""
        owners = {"tau": "quantile", "delta": "huber", "ties": "cox", "strata": "cox"}
        owners["power"] = "tweedie"
        given = {name: getattr(self, name) for name in owners if getattr(self, name) is not None}
        for name in given:
            if owners[name] != self.family.lower():
                raise GenbootError(f"--{name} needs --family {owners[name]}.")
        return getattr(gb, self.family.title())(**given) if given else self.family


@dataclass(frozen=True)
class PenaltyOptions:
    """The penalty, without its weight."""

    penalty: Annotated[
        Literal["lasso", "ridge", "elastic-net", "group-lasso", "roughness"] | None,
        option("The penalty.", None, _MODEL),
    ] = None
    l1_ratio: Annotated[
        float | None, option("The elastic net's lasso share. By default, 0.5.", "SHARE", _MODEL)
    ] = None
    standardize: Annotated[
        bool, option("Penalise the coefficients of standardised columns.", None, _MODEL)
    ] = True

    def chosen(self, default: str | None = None) -> Any:
        """The `penalty` argument of `Model`; `default` names the one to use if none was given."""
        if self.l1_ratio is not None:
            if self.penalty not in (None, "elastic-net"):
                raise GenbootError("--l1-ratio needs --penalty elastic-net.")
            return gb.ElasticNet(self.l1_ratio, standardize=self.standardize)
        name = self.penalty or default
        if name == "roughness":
            return gb.Roughness()
        if name == "group-lasso":
            return gb.GroupLasso(self.standardize)
        shares = {"lasso": 1.0, "ridge": 0.0, "elastic-net": 0.5}
        return name and gb.ElasticNet(shares[name], standardize=self.standardize)


@dataclass(frozen=True)
class WeightOptions:
    """How resamples are drawn."""

    weights: Annotated[
        str,
        option(
            "multinomial, dirichlet, poisson, mammen or, for a time series, moving-block. auto is "
            "multinomial, or mammen where a rare level would often be lost.",
            "SCHEME",
        ),
    ] = "auto"
    block_length: Annotated[
        int | None, option("Of a moving block. By default, the cube root of the rows.", "ROWS")
    ] = None
    subgroups: Annotated[
        str, option("Groups of rows that share a weight: auto, none or a count.", "S")
    ] = "auto"

    def keywords(self) -> dict[str, Any]:
        """`weights` and `n_subgroups`."""
        if self.block_length is not None and self.weights != "moving-block":
            raise GenbootError("--block-length needs --weights moving-block.")
        if not (self.subgroups.isdecimal() or self.subgroups in ("auto", "none")):
            raise GenbootError(f"--subgroups is auto, none or a count, not {self.subgroups!r}.")
        named = {"auto": "auto", "none": None}
        return {
            "weights": self.weights
            if self.block_length is None
            else gb.MovingBlock(self.block_length),
            "n_subgroups": named[self.subgroups]
            if self.subgroups in named
            else int(self.subgroups),
        }


@dataclass
class SeedOptions:
    """What every job takes."""

    seed: Annotated[
        int | None, option("By default a new one, which is reported.", "SEED", _RUN, min=0)
    ] = None
    progress: Annotated[
        bool | None, option("Show progress. By default, only in a terminal.", None, _RUN)
    ] = None

    def __post_init__(self) -> None:
        if self.seed is None:
            self.seed = secrets.randbelow(10**9)


@dataclass
class RunOptions(SeedOptions):
    """What every procedure takes."""

    method: Annotated[Literal["auto", "exact", "generator"], option("The solver.", None, _RUN)] = (
        "auto"
    )
    generator: Annotated[
        Path | None, option("Use a generator saved by `genboot train`.", "FILE", _RUN)
    ] = None
    jobs: Annotated[int | None, option("Threads. By default, one a core.", "N", _RUN)] = None

    def keywords(self, model: Model) -> dict[str, Any]:
        """`method`, `rng`, `n_jobs` and `progress`."""
        if self.generator is not None and self.method == "exact":
            raise GenbootError("Give --generator or --method exact, not both.")
        method = self.method if self.generator is None else gb.load(self.generator, model)
        return {"method": method, "rng": self.seed, "n_jobs": self.jobs, "progress": self.progress}
