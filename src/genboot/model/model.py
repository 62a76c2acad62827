"""The model: what is estimated."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.design.design import Design
from genboot.errors import GenbootError, listed
from genboot.families import Family
from genboot.model import absorbed, checks
from genboot.model.building import EXTRAS, build, roles_of
from genboot.model.columns import as_frame, numbers_or_missing, require_columns
from genboot.model.fingerprint import digest
from genboot.model.given_weights import counted_once
from genboot.model.groups import Groups
from genboot.model.instruments import FirstStage
from genboot.model.source import ArraySource, NewRows, Source, Table, as_matrix, require_same_order
from genboot.model.stages import Stages
from genboot.penalties import Penalty
from genboot.weights.units import Units

_OPTIONS = ("family", *EXTRAS, "penalty", "lam")


class Model:
    """A weighted estimation problem. It is immutable and holds no fit.

    The estimate minimises `Σ w_i loss(θ; row_i) / Σ w_i + lam · penalty(θ)`. Rows with a missing
    value are left out, and so are columns that earlier ones explain.

    Args:
        formula: Such as `"y ~ x + bs(age, df=5) + (1 | clinic)"`, in R's or formulaic's notation.
        data: A pandas or polars frame, or a dict of arrays.
        family: "gaussian", "binomial", "poisson", "gamma" (log link), "probit", "cloglog",
            "negbin", "ordinal", "multinomial", "lad", "quantile", "huber", "cox", or a family such
            as `Tweedie`, `Quantile`, `Huber` or `Cox`.
        offset: Added to the linear predictor. This and the next four are column names or arrays.
        case_weights: Sampling weights, which multiply the resampling weights. These and the offset
            may also be `Fitted` by another model.
        frequencies: Repeat counts, which are resampled as individuals.
        cluster: Labels of groups of rows that are drawn whole. For `wild_bootstrap`, a list of two.
        resample_within: Labels of strata that are resampled apart.
        penalty: "lasso", "ridge", or a `Penalty` such as `ElasticNet` or `Roughness`.
        lam: The penalty's weight λ.

    Attributes:
        rows: The positions in the data of the rows kept. A row of binomial counts is there twice,
            for its failures and for its successes.
        intercept: Whether the first term is an intercept.
        response: The response as numbers; for a Cox model, times, events and any starts.
        weights: Each row's own weight: its case weight times its frequency.
        units: What a resample draws.
        factors: Each term's penalty factor; 0 where it is free.
        event: Which value of a two-valued response counts as the event.
        n_missing: How many rows were left out for missing values.
        dropped: The terms left out as collinear.
        absorbed: The codes (n,) of each factor after the formula's `|`.
        instruments: (n, l) the exogenous terms and then the other instruments, or None.
    """

    family: Family
    penalty: Penalty | None
    lam: float | None
    rows: Array
    intercept: bool
    response: Array
    offset: Array | None
    weights: Array
    units: Units
    factors: Array
    event: str | None
    n_missing: int
    dropped: tuple[str, ...]
    absorbed: tuple[Array, ...]
    instruments: Array | None
    first_stage: FirstStage | None
    drawn_whole: str | None = None  # an absorbed factor that a bootstrap took as its clusters
    baselines: Array | None  # each row's stratum, in a family that has a baseline
    groups: Groups | None  # of a random intercept
    crossed: Array | None  # each row's cluster in a second set
    trials: bool  # whether binomial counts were split into their trials
    stages: Stages | None  # if its weights or its offset are estimated
    source: Any
    table: Table
    _options: dict[str, Any]
    _extras: dict[str, Any]
    _kept: Array
    _design: Array | None

    def __init__(
        self,
        formula: str,
        data: Any,
        family: str | Family = "gaussian",
        *,
        offset: Any = None,
        case_weights: Any = None,
        frequencies: Any = None,
        cluster: Any = None,
        resample_within: Any = None,
        penalty: str | Penalty | None = None,
        lam: float | None = None,
    ) -> None:
        from genboot.model.formula import FormulaSource

        given = (family, offset, case_weights, frequencies, cluster, resample_within, penalty, lam)
        options = dict(zip(_OPTIONS, given, strict=True))
        roles = roles_of(options).values()
        build(self, FormulaSource(formula, data, roles, penalty is not None), options)

    @classmethod
    def from_arrays(
        cls,
        X: Any,
        y: Any,
        family: str | Family = "gaussian",
        intercept: bool = True,
        names: Sequence[str] | None = None,
        **options: Any,
    ) -> Model:
        """Make a model from predictors (n, p) and a response.

        Args:
            X: The predictors, without a column of ones.
            y: The response; for a Cox model, (n, 2) times and events, or starts before those.
            family: As for `Model`.
            intercept: Whether to put an intercept first.
            names: The columns' names. By default a frame's own, or x1, x2, ….
            **options: The keywords of `Model`, with arrays in place of column names.
        """
        return cls._from(ArraySource(X, y, intercept, names), {"family": family, **options})

    @classmethod
    def from_loss(
        cls,
        loss: Callable[..., Any],
        data: Any,
        init: Any,
        *,
        names: Sequence[str] | None = None,
        eta: float | None = None,
        **options: Any,
    ) -> Model:
        """Make a model from any smooth per-row loss.

        Args:
            loss: `loss(theta, row) -> scalar`, written in `jax.numpy`. `row` is a dict.
            data: A dict of arrays whose first axis is the rows, or a frame.
            init: Starting values: a vector, or a dict of named scalars and arrays. The loss gets
                `theta` in the same form.
            names: A name for each number in `init`.
            eta: A parameter of the loss, which is then called as `loss(theta, row, eta)`.
            **options: The keywords of `Model`, but for `family` and `offset`. `penalty` may also
                be a smooth function of `theta`.
        """
        from genboot.model.loss import LossSource

        source = LossSource(loss, data, init, names, eta)
        return cls._from(source, {"family": source.family, **options})

    @classmethod
    def from_statistic(
        cls,
        statistic: str | Callable[..., Any],
        data: Any,
        weighted: bool = False,
        *,
        by: Any = None,
        paired: bool | None = None,
        **options: Any,
    ) -> Model:
        """Make a model whose terms are any statistic of the data.

        Args:
            statistic: `fn(resampled data)`, returning a number, a vector or a dict. Or a compiled
                one: "mean", "median" or "sd" of each column; or "correlation", "ratio" (of means)
                or "auc" (outcome, score) of two. Columns that the options name do not count.
            data: An array, a frame, a dict of arrays, or a tuple, which is passed as `fn(x, y)`.
            weighted: Call `fn(data, w)` with all the rows and a replicate's weights.
            by: For a compiled statistic, labels of groups that each get their own.
            paired: Whether a tuple's samples share their rows. By default, if of one length.
            **options: `cluster`, `resample_within`, `case_weights` and `frequencies`.
        """
        from genboot.model.statistic.source import statistic_source

        return cls._from(*statistic_source(statistic, data, weighted, by, paired, options))

    @property
    def terms(self) -> list[str]:
        """The coefficients' names."""
        scales = [f"sd({self.source.group})", "sd(residual)"][: self.family.n_scales]
        return self.family.term_names([self.table.terms[j] for j in self._kept]) + scales

    @property
    def predictors(self) -> Design | None:
        """The linear predictor, if the terms are just its coefficients."""
        if self._design is None or self.family.n_scales or self.family.vector or self.absorbed:
            return None
        return self.column_design

    @property
    def column_design(self) -> Design:
        """The design's columns, whichever terms multiply them."""
        offset = 0.0 if self.offset is None else self.offset
        return Design(self.design(), self.weights, self.intercept, offset, self.baselines)

    @property
    def term_design(self) -> Design | None:
        """The column that each term multiplies, and ones for a family's own terms."""
        if (family := self.family.vector) is None:
            return self.predictors
        own = np.ones((len(self.rows), len(family.own_terms)))
        matrix = np.hstack([*[self.design()] * family.n_predictors, own])
        return Design(matrix, self.weights, self.intercept)

    @property
    def column_variables(self) -> list[frozenset[str]]:
        """For each column of the design, the data's columns that it is made from."""
        reads = self.table.reads or [frozenset([term]) for term in self.table.terms]
        return [reads[j] for j in self._kept]

    @property
    def clustered(self) -> bool:
        """Whether the units are clusters."""
        if self.stages:
            return "cluster" in self.stages.union.design
        return self._options["cluster"] is not None or bool(self.groups or self.drawn_whole)

    @property
    def selects_terms(self) -> bool:
        """Whether the penalty can set coefficients to zero."""
        return self.penalty is not None and not self.penalty.smooth

    def design(self, new_data: Any = None) -> Array:
        """The design matrix of the rows kept, or of new data, where a bad row is NaN."""
        if new_data is not None or self._design is None:
            return self._encoded(new_data, False).finished().design
        return self._design

    def new_rows(self, new_data: Any, offset: Any = None) -> NewRows:
        """The design of new data, and their offset: `offset`, or from the model's own columns."""
        absorbed.refuse_prediction(self.table)
        new = self._encoded(new_data, offset is None)
        if offset is None and not isinstance(offset := self._options["offset"], str | None):
            raise GenbootError("The model's offset was an array, so pass offset= for the new rows.")
        if isinstance(offset, str):
            require_columns(frame := as_frame(new_data), [offset])
            offset = numbers_or_missing(frame[offset])
        values = as_matrix(
            [0.0] if offset is None else [offset] if np.isscalar(offset) else offset, "offset"
        ).ravel()
        if len(values) not in (1, len(new.design)):
            raise GenbootError(
                f"offset needs one value for each of the {len(new.design)} new rows."
            )
        new.offset += values
        new.reject(~np.isfinite(new.offset), "the offset is missing or infinite")
        return new.finished()

    def _encoded(self, new_data: Any, with_offset: bool) -> NewRows:
        if self.table.encode is None:
            raise GenbootError(
                "A loss, a statistic or several models have no one design. Use apply(fn) instead."
            )
        new = self.table.encode(new_data, with_offset)
        if self.dropped:
            checks.reject_inestimable(new, self.table, self._kept, self.weights, self.baselines)
        new.design = new.design[:, self._kept]
        return new

    def option(self, name: str) -> Any:
        """One of the keywords, as it was given."""
        return self._options[name]

    def replace(self, **changes: Any) -> Model:
        """Return a copy with some of the keywords changed."""
        options = self._options | changes
        if set(changes) == {"lam"}:
            return self.altered(
                lam=checks.checked_lam(changes["lam"], self.penalty), _options=options
            )
        roles, penalised = roles_of(options).values(), options["penalty"] is not None
        return self._from(self.source.for_roles(roles, penalised), options)

    def altered(self, **attributes: Any) -> Model:
        """A copy with other attributes, unchecked: for a solver's own use."""
        changed = copy.copy(self)
        vars(changed).update(attributes)
        return changed

    def with_terms(self, kept: Array) -> Model:
        """The marked terms alone."""
        design = np.ascontiguousarray(self.design()[:, kept])
        fewer = self.altered(_design=design, _kept=self._kept[kept], factors=self.factors[kept])
        return fewer.altered(penalty=self.penalty and self.penalty.for_terms(fewer.terms))

    def thinned(self, rows: Array) -> Model:
        """These rows alone, with no sampling design: enough for a rough fit."""
        names = ("rows", "response", "offset", "weights", "baselines", "instruments", "_design")
        arrays = {name: value for name in names if (value := getattr(self, name)) is not None}
        thin = {name: value[rows] for name, value in arrays.items()}
        codes = tuple(factor[rows] for factor in self.absorbed)
        return self.altered(**thin, absorbed=codes, units=Units.build(len(thin["rows"])))

    def row_weights(self, weights: Any) -> Array:
        """Check weights (..., n) given for the rows kept, or for all the rows of the data."""
        try:
            values = np.asarray(weights, dtype=float)
        except (TypeError, ValueError) as error:
            raise GenbootError(f"weights must be numeric ({error}).") from error
        if values.shape[-1:] != self.rows.shape:
            if (
                values.shape[-1:] != self.source.complete.shape
                or self.rows.max() >= values.shape[-1]
            ):
                raise GenbootError(
                    f"weights need one value for each of the {len(self.rows)} rows on their last "
                    f"axis, but their shape is {values.shape}."
                )
            values = values[..., self.rows]
        if not np.isfinite(values).all():
            raise GenbootError("weights cannot be missing or infinite. Give 0 to leave a row out.")
        if (values < 0).any():
            raise GenbootError(f"One weight is negative ({values.min():g}). Use weights from 0 up.")
        if (values @ self.weights == 0).any():
            raise GenbootError("Some weights are zero for every row. Leave those replicates out.")
        values = counted_once(values, self.weights)
        if self.groups:
            self.groups.require_constant(values, "weights")
        return values

    def weight_columns(self, columns: Any) -> Array:
        """(R, n) a survey's replicate weights, from the data's column names or from a table."""
        if np.ndim(columns) < 2:
            names = np.atleast_1d(columns).tolist()
            columns = pd.concat([self.source.column(name, False) for name in names], axis=1)
        require_same_order(self.source.index, columns, "The table of replicate weights")
        values = as_matrix(columns, "The replicate weights").T
        if values.shape[1] not in (len(self.rows), len(self.source.complete)):
            raise GenbootError(
                f"The replicate weights have {values.shape[1]:,} rows. Give one for each of the "
                f"data's {len(self.source.complete):,}, and a column for each replicate."
            )
        return self.row_weights(values)

    def facts(self) -> dict[str, str]:
        """What a summary says about the model."""
        etas = np.array([] if self.family.eta is None else [self.family.eta])
        facts = {"Model": self.source.description, "Family": self.family.describe(etas)}
        if self.event:
            facts["Event"] = self.event
        if self.penalty is not None:
            facts["Penalty"] = self.penalty.name
            facts["Penalty"] += "" if self.lam is None else f", λ = {self.lam:g}"
        facts["Rows"] = f"{len(self.rows):,}"
        if self.trials:
            facts["Rows"] = f"{len(np.unique(self.rows)):,}, with {self.units.sizes.sum():,} trials"
        elif self.units.repeated:
            facts["Rows"] += f", standing for {self.units.sizes.sum():,}"
        if self.n_missing:
            facts["Rows"] += f" ({self.n_missing:,} left out for missing values)"
        if self.clustered:
            facts["Clusters"] = f"{self.units.count:,}"
            facts["Clusters"] += "" if self.crossed is None else f" and {self.crossed.max() + 1:,}"
        if self.units.stratified:
            facts["Strata"] = f"{len(self.units.sizes):,}"
        if self.baselines is not None and self.baselines.any():
            facts["Baseline hazards"] = f"{len(np.unique(self.baselines)):,} strata"
        facts |= absorbed.facts(self.table) | (self.first_stage.facts() if self.first_stage else {})
        if self.dropped:
            facts["Dropped as collinear"] = ", ".join(self.dropped)
        return facts | (self.stages.facts() if self.stages else {})

    def require_one_stage(self, what: str) -> None:
        """Refuse a procedure that would hold estimated weights or offsets fixed."""
        if self.stages:
            raise GenbootError(
                f"{what} would ignore that the weights or the offset are estimated. Use "
                "gb.bootstrap, with apply for other quantities, or pass their values as an array."
            )

    def fingerprint(self) -> str:
        """A hash of the user's own columns and settings, which every processor gives alike."""
        family = self.source.signature(self.family, self.table)
        penalty = self.penalty and [*self.penalty.identity(len(self.terms)), self.factors.tolist()]
        extras = [part for role in sorted(self._extras) for part in (role, self._extras[role])]
        return digest([*self.source.identity(), family, penalty, *extras])

    def __repr__(self) -> str:
        return f"<Model: {'; '.join(f'{k}: {v}' for k, v in self.facts().items())[7:]}>"

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A Model is immutable. Use model.replace({name}=...).")

    @classmethod
    def _from(cls, source: Source, options: dict[str, Any]) -> Model:
        if unknown := set(options) - set(_OPTIONS):
            raise GenbootError(f"Unknown keyword {listed(unknown)}. Use {listed(_OPTIONS)}.")
        model = cls.__new__(cls)
        build(model, source, dict.fromkeys(_OPTIONS) | options)
        return model
