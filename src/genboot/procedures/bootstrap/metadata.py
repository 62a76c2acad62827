"""What a bootstrap result says about itself, in words."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.errors import listed
from genboot.inference.sample import Sample
from genboot.procedures.bootstrap import correction, design_notes
from genboot.procedures.bootstrap.replicates import Replicates
from genboot.procedures.quantity import Quantity
from genboot.solvers import ExactSolver, Status
from genboot.weights import Plan
from genboot.weights.replicates import Replicated

NOT_CONFIDENCE = (
    "The penalty biases these estimates, so the limits describe the spread of the draws and are "
    "not valid confidence intervals."
)


def plain_kind(exact: ExactSolver, plan: Plan) -> str:
    """The kind of interval that the coverage study favours where none needs correcting."""
    model = exact.model
    regular = model.family.smooth and model.penalty is None and plan.sampler.scheme.skewness == 1
    # BCa needs each row's influence, which a lasso in an earlier stage does not have.
    return "bca" if regular and exact.fit(plan.grid[0]).influence else "percentile"


@dataclass(frozen=True)
class Metadata:
    """Plain values only, so that a saved result keeps them all.

    Attributes:
        names: Of the quantities.
        facts: For the summary.
        method: The solver used.
        seed: Of the weights.
        default_kind: Of interval.
        penalised: Whether limits are only a spread.
        selects: Whether the quantities are coefficients that can be exactly zero.
        ratio_name: What their exponentials are called, if a summary shows them.
        drops_units: Whether weights can be zero, which Mammen's would mend.
        n_unconverged: Outer replicates whose fit did not converge.
        axis: For predictions, the name and values of what varies along them. For survival, also
            the curve that each lies on, or None.
        null: The value that means no effect, if there is one.
        warnings: What the data and the design keep the draws from showing.
        notes: The same, where it only belongs in a summary.
    """

    names: list[Any]
    facts: dict[str, str]
    method: str
    seed: int
    default_kind: str
    penalised: bool
    selects: bool
    ratio_name: str | None
    drops_units: bool
    n_unconverged: int
    axis: tuple[Any, ...] | None = None
    null: float | None = 0.0
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, replicates: Replicates, quantity: Quantity, sample: Sample) -> Metadata:
        model, runner, scheme = replicates.model, replicates.runner, replicates.sampler.scheme
        status, kind = replicates.solutions.status, plain_kind(runner.exact, runner.plan)
        resamples = f"{len(status):,}" + f" × {replicates.n_inner:,}" * bool(replicates.n_inner)
        facts = model.facts() | {"Resamples": f"{resamples}, {scheme.name} weights"}
        if isinstance(scheme, Replicated):
            kind = "t"
            facts["Resamples"] += f" ({scheme.type}), {scheme.df:g} degrees of freedom"
        elif sample.inner or sample.widening:
            kind = "calibrated" if sample.inner else "widened"
        if replicates.automatic and kind != "t":
            facts["Correction"] = _correction(replicates, sample)
        facts["Family"] = model.family.describe(runner.plan.grid.eta)
        return cls(
            quantity.names,
            facts | runner.facts(),
            runner.method,
            replicates.sampler.seed,
            kind,
            runner.exact.biased(runner.plan.grid),
            model.selects_terms and not quantity.steps,
            None if quantity.steps else model.family.ratio_name,
            scheme.drops_units,
            int((status == Status.UNCONVERGED).any(axis=1).sum()),
            axis=None if quantity.steps else model.table.axis,
            null=0.0 if model.family.has_null and not quantity.steps else None,
            warnings=design_notes.warnings(replicates, quantity),
            notes=design_notes.notes(model, bool(sample.inner or sample.widening)),
        )

    def named(self, chosen: Any) -> str:
        """The chosen quantities, for a message."""
        return listed(name for name, marked in zip(self.names, chosen, strict=True) if marked)

    def failures(self, sample: Sample) -> str | None:
        """Which replicates have no estimate of what, why, and the remedy."""
        missing, infinite = np.isnan(sample.draws) & _shown(sample), np.isinf(sample.usable)
        count, parts = len(missing), []
        if missing.any():
            cause = "a level is absent, too few distinct rows are drawn, or it is undefined there"
            if self.n_unconverged:
                cause += f"; {self.n_unconverged:,} fits did not converge"
            parts.append(
                f"{missing.any(axis=1).sum():,} of {count:,} replicates do not identify "
                f"{self.named(missing.any(axis=0))} ({cause}). Those draws are NaN."
            )
        if infinite.any():
            parts.append(
                f"{self.named(infinite.any(axis=0))} diverged in {infinite.any(axis=1).sum():,} of "
                f"{count:,} replicates (separation, or a level with no events). Those draws are "
                "infinite, so a limit may be too."
            )
        # Inner failures are reported only if the user asked for inner resamples.
        nested = None if sample.widening else sample.inner
        if nested and (failed := nested.n_failed.sum(axis=0) * _shown(sample)).any():
            parts.append(
                f"Up to {failed.max():,.0f} of {count * sample.n_inner:,} inner replicates have no "
                f"estimate of {self.named(failed > 0)}."
            )
        if parts and self.drops_units:
            single = " (without n_inner)" * bool(nested)
            parts.append(f'weights="mammen"{single} keeps every row in every replicate.')
        return " ".join(parts) or None

    def standard_errors(self, sample: Sample) -> str | None:
        """Which standard errors come from quantiles."""
        if not sample.often_infinite.any():
            return None
        return (
            f"Over 1% of the draws of {self.named(sample.often_infinite)} are infinite, so the "
            "standard error is half the central 68.3% range."
        )

    def too_few(self, sample: Sample, tail: float) -> list[str]:
        """Whether limits with this probability in a tail lie beyond what the draws resolve."""
        if (len(sample.errors) + 1) * tail >= 1 - 1e-9:
            return []
        return [
            f"{len(sample.draws):,} resamples cannot resolve a tail of {100 * tail:g}%, so these "
            f"limits are too narrow. Use n_resamples={round(10 / tail)} or more."
        ]

    def cautions(self, sample: Sample, limits: Array, calibrated: Array | None) -> list[str]:
        """What a reader of these limits must know. `calibrated` is the alpha in each tail."""
        notes = [NOT_CONFIDENCE] * self.penalised
        if sample.constant.any() and not self.selects:
            notes.append(
                f"The draws of {self.named(sample.constant)} are all equal, so resampling says "
                "nothing about its uncertainty and its interval has no width."
            )
        if (undefined := np.isnan(limits).any(axis=0) & _shown(sample)).any():
            notes.append(
                f"The limits of {self.named(undefined)} are undefined: its draws are missing, "
                "pile up at a bound, or all lie on one side of the estimate. Try "
                "kind='percentile', a higher confidence level, or more resamples."
            )
        if calibrated is not None and not sample.widening:
            coarse = (calibrated < 1 / sample.n_inner) & ~sample.constant
            if coarse.any():
                notes.append(
                    f"n_inner={sample.n_inner} is too small to resolve the calibrated level of "
                    f"{self.named(coarse)}: the limits are the most extreme draws, and may still "
                    "be too narrow. Raise n_inner or, if the data are very few, lower the level."
                )
        return notes


def _correction(replicates: Replicates, sample: Sample) -> str:
    """What `n_inner="auto"` did, and why."""
    if not sample.widening:
        if sample.acceleration is not None:
            return f"none needed, with {correction.ENOUGH_DF} degrees of freedom or more"
        return "none, with " + ("a penalty" if sample.skewness == 1 else "these weights")
    fewest = sample.widening.df[_shown(sample)].min(initial=replicates.model.units.spare)
    why = f"for as few as {fewest:.0f} degrees of freedom"
    if fewest >= correction.ENOUGH_DF:
        why = "since some term rests on few units"
    if sample.inner:
        return f"calibrated by {len(sample.inner.mean):,} × {sample.n_inner} inner resamples, {why}"
    return f"widened, {why}"


def _shown(sample: Sample) -> Array:
    """Mark the quantities that have an interval."""
    return np.ones(len(sample.estimate), bool) if sample.withheld is None else ~sample.withheld
