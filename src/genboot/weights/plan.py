"""A plan: the weights, and the values of λ and η, at which a job refits its model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from genboot import storage
from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.weights.folds import Folds
from genboot.weights.grid import Grid
from genboot.weights.replicates import ReplicateWeights, multipliers
from genboot.weights.sampler import Given, Sampler, Stream, as_scheme, random_stream
from genboot.weights.schemes import SCHEMES, Scheme
from genboot.weights.subgroups import Subgroups
from genboot.weights.units import Units


@dataclass(frozen=True, eq=False)
class Plan:
    """What a solver is asked for, and so what a generator is trained and audited on.

    Attributes:
        sampler: Draws the outer weights.
        grid: The values of λ and η. A generator serves everything between their ends.
        n_resamples: Outer replicates, or 0 if only the folds of the data are fitted.
        n_inner: Inner replicates of each.
        subgroups: The groups that `sampler` draws, if it does not draw the model's own units.
        folds: The folds of a cross-validation, each of which is left out in turn.
        inner_folds: How many folds a nested cross-validation makes inside each of those.
        curve_audit: With folds, `curve_audit(exact, plan, grid, stream)` makes the function that
            gives a generator's error in the cross-validation curve.
    """

    sampler: Sampler
    grid: Grid
    n_resamples: int = 1
    n_inner: int = 0
    subgroups: Subgroups | None = None
    folds: Folds | None = None
    inner_folds: int = 0
    curve_audit: Callable[..., Callable[[Any], float]] | None = None

    def __post_init__(self) -> None:
        if self.n_inner:
            self.sampler.require_nesting()
        if self.folds and self.subgroups:
            raise GenbootError("Folds cut across subgroups. Train with n_subgroups=None.")
        if self.folds and self.sampler.matrix is not None:
            raise GenbootError("Folds work with a named scheme of weights, not a matrix. Name one.")

    @classmethod
    def of(cls, model: Any, weights: Any, seed: int, grid: Grid, **counts: Any) -> Self:
        """From a model, and a public `weights` argument: a scheme, its name, or a matrix."""
        if model.crossed is not None:
            raise GenbootError(
                "Resampling cannot follow two sets of clusters at once. Use gb.wild_bootstrap, or "
                "pass the coarser one alone as cluster."
            )
        if isinstance(weights, str | Scheme):
            scheme = as_scheme("multinomial" if weights == "auto" else weights)
            return cls(Sampler(scheme, model.units, seed), grid, **counts)
        if isinstance(weights, ReplicateWeights):
            complete = model.weight_columns(weights.columns)
            matrix = multipliers(complete, model.weights)
            scheme = weights.scheme(complete)
        else:
            scheme, matrix = Given(), model.row_weights(weights).copy()
        if matrix.ndim != 2:
            raise GenbootError(
                f"weights has shape {matrix.shape}. Give a matrix (replicates, rows)."
            )
        return cls(
            Sampler(scheme, Units.build(len(model.rows)), seed, matrix=matrix), grid, **counts
        )

    @property
    def nested(self) -> bool:
        """Whether there are inner replicates."""
        return self.n_inner > 0

    @property
    def n_fits(self) -> int:
        """How many weight vectors there are."""
        folds = len(self.folds) * (1 + self.inner_folds) if self.folds else 1
        return max(self.n_resamples, 1) * (1 + self.n_inner) * folds

    def grouped(self, subgroups: Subgroups) -> Self:
        """The same plan, with weights drawn for subgroups."""
        sampler = replace(self.sampler, units=subgroups.units)
        return replace(self, sampler=sampler, subgroups=subgroups)

    def by_unit(self, units: Units) -> Self:
        """The same plan, with a weight for each of the model's own units."""
        return replace(self, sampler=replace(self.sampler, units=units), subgroups=None)

    def weights(self, stream: Stream, indices: range) -> dict[str, Array]:
        """Weights (B, U) for the sampler's units, of each kind that is served."""
        sampler = self.sampler.on(stream)
        kinds = {"outer": sampler.outer(indices)} if self.n_resamples else {}
        if self.nested:
            kinds["inner"] = sampler.nested(indices)
        if self.folds:
            rng = random_stream(sampler.seed, Stream.FOLDS, stream, indices.start)
            kinds["folds"] = kept = self.folds.shuffled(sampler.units, len(indices), rng)
            if self.n_resamples:
                kinds["resampled folds"] = _within(kept, kinds["outer"])
            if self.inner_folds:
                kinds["inner folds"] = _within(kept, rng.random(kept.shape) * self.inner_folds >= 1)
        return kinds

    def training_weights(self, indices: range, rng: np.random.Generator) -> Array:
        """(B, U) a mixture of the kinds. Inner weights, which are the hardest, make up most."""
        share = range(indices.start, indices.start + -(-len(indices) // 4))
        kinds = replace(self, n_inner=0).weights(Stream.TRAINING, indices)
        if self.nested:
            sampler = self.sampler.on(Stream.TRAINING)
            pairs = zip(share[::4], kinds["outer"], strict=False)
            inner = [sampler.inner(b, outer, range(12), 12) for b, outer in pairs]
            kinds = {kind: rows[-len(share) :] for kind, rows in kinds.items()}
            kinds["inner"] = np.vstack(inner)
        weights = np.vstack(list(kinds.values()))
        return weights[rng.permutation(len(weights))[: len(indices)]]

    def facts(self) -> dict[str, str]:
        """What a summary says about the subgroups."""
        if self.subgroups is None:
            return {}
        text, ratio = f"{self.subgroups.units.count:,}", self.subgroups.se_ratio
        if np.isfinite(ratio):
            text += f" (group-level over row-level standard error: {ratio:.3f} at worst)"
        return {"Subgroups": text}

    def describe(self) -> dict[str, Any]:
        """What a saved file keeps, for `restored`."""
        scheme = self.sampler.scheme
        return {
            "scheme": [scheme.name, vars(scheme)],
            "seed": self.sampler.seed,
            "nested": self.nested,
            "folds": [self.inner_folds, self.n_resamples > 0] if self.folds else None,
            "se_ratio": self.subgroups and self.subgroups.se_ratio,
        }

    def arrays(self) -> dict[str, Array]:
        """The arrays that a saved file keeps, for `restored`."""
        labels = self.subgroups.labels.astype(np.int32) if self.subgroups else None
        arrays = {**vars(self.grid), "subgroups": labels, "matrix": self.sampler.matrix}
        arrays |= storage.under("folds", self.folds.arrays() if self.folds else {})
        return {name: array for name, array in arrays.items() if array is not None}

    @classmethod
    def restored(
        cls, model: Any, description: dict[str, Any], arrays: dict[str, Array], eta: float
    ) -> Self:
        """The inverse of `describe` and `arrays`. `eta` is the model's own."""
        name, options = description["scheme"]
        weights = arrays["matrix"] if "matrix" in arrays else replace(as_scheme(name), **options)
        if "grid" in arrays:  # format 1 kept λ for a penalised model, and otherwise η
            values = np.nan_to_num(arrays["grid"])
            grid = Grid.of(values, eta) if model.penalty else Grid.of(0, values)
        else:
            grid = Grid(arrays["lam"], arrays["eta"])
        plan = cls.of(model, weights, description["seed"], grid, n_inner=int(description["nested"]))
        if "matrix" in arrays:
            plan = replace(plan, sampler=replace(plan.sampler, scheme=SCHEMES[name](**options)))
        if description["folds"]:
            folds = Folds.restored(storage.within("folds", arrays))
            inner_folds, resampled = description["folds"]
            plan = replace(plan, folds=folds, inner_folds=inner_folds, n_resamples=int(resampled))
        if "subgroups" not in arrays:
            return plan
        labels = arrays["subgroups"]
        groups = Subgroups(labels, model.units.grouped(labels), description["se_ratio"])
        return plan.grouped(groups)


def _within(kept: Array, weights: Array) -> Array:
    """Weights on the units that a fold keeps, unless that would leave nothing to fit."""
    both = kept * weights
    return np.where(both.any(axis=1, keepdims=True), both, kept)
