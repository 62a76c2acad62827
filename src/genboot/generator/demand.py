"""What a generator is asked to serve: which weights, and which values of λ or η."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from genboot import storage
from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.model.model import Model
from genboot.weights.folds import Folds
from genboot.weights.sampler import Given, Sampler, Stream, as_scheme, random_stream
from genboot.weights.schemes import Scheme
from genboot.weights.subgroups import Subgroups
from genboot.weights.units import Units


@dataclass(frozen=True, eq=False)
class Demand:
    """The inputs on which a generator is trained, validated and audited.

    Attributes:
        sampler: Draws the outer weights.
        grid: The values of λ or η. A generator serves everything between their ends.
        nested: Whether inner weights are served too.
        subgroups: The groups that `sampler` draws, if it does not draw the model's own units.
        folds: The folds of a cross-validation, whose training weights are served too.
        inner_folds: How many folds a nested cross-validation makes inside each of those.
        resampled: False if only the folds are served, and not the sampler's weights.
    """

    sampler: Sampler
    grid: Array
    nested: bool = False
    subgroups: Subgroups | None = None
    folds: Folds | None = None
    inner_folds: int = 0
    resampled: bool = True

    def __post_init__(self) -> None:
        if self.nested:
            self.sampler.require_nesting()
        if self.folds and self.subgroups:
            raise GenbootError("Folds cut across subgroups. Train with n_subgroups=None.")
        if self.folds and self.sampler.matrix is not None:
            raise GenbootError("Folds work with a named scheme of weights, not with a matrix.")

    @classmethod
    def of(cls, model: Model, weights: Any, seed: int, grid: Array, nested: bool = False) -> Self:
        """From a public `weights` argument: a scheme, its name, or a matrix."""
        if isinstance(weights, str | Scheme):
            scheme = as_scheme("multinomial" if weights == "auto" else weights)
            return cls(Sampler(scheme, model.units, seed), grid, nested)
        matrix = model.row_weights(weights)
        if matrix.ndim != 2:
            raise GenbootError(f"weights must be a matrix (replicates, rows), not {matrix.shape}.")
        sampler = Sampler(Given(), Units.build(len(model.rows)), seed, matrix=matrix.copy())
        return cls(sampler, grid, nested)

    def grouped(self, subgroups: Subgroups) -> Self:
        """The same demand, with weights drawn for subgroups."""
        sampler = replace(self.sampler, units=subgroups.units)
        return replace(self, sampler=sampler, subgroups=subgroups)

    def by_unit(self, model: Model) -> Self:
        """The same demand, with a weight for each of the model's own units."""
        return replace(self, sampler=replace(self.sampler, units=model.units), subgroups=None)

    def weights(self, stream: Stream, indices: range) -> dict[str, Array]:
        """Weights (B, U) for the sampler's units, of each kind that is served."""
        sampler = self.sampler.on(stream)
        kinds = {"outer": sampler.outer(indices)} if self.resampled else {}
        if self.nested:
            kinds["inner"] = sampler.nested(indices)
        if self.folds:
            rng = random_stream(sampler.seed, Stream.FOLDS, stream, indices.start)
            kinds["folds"] = kept = self.folds.shuffled(sampler.units, len(indices), rng)
            if self.resampled:
                kinds["resampled folds"] = _within(kept, kinds["outer"])
            if self.inner_folds:
                kinds["inner folds"] = _within(kept, rng.random(kept.shape) * self.inner_folds >= 1)
        return kinds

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
            "folds": [self.inner_folds, self.resampled] if self.folds else None,
            "se_ratio": self.subgroups and self.subgroups.se_ratio,
        }

    def arrays(self) -> dict[str, Array]:
        """The arrays that a saved file keeps, for `restored`."""
        labels = self.subgroups.labels.astype(np.int32) if self.subgroups else None
        arrays = {"grid": self.grid, "subgroups": labels, "matrix": self.sampler.matrix}
        arrays |= storage.under("folds", self.folds.arrays() if self.folds else {})
        return {name: array for name, array in arrays.items() if array is not None}

    @classmethod
    def restored(cls, model: Model, description: dict[str, Any], arrays: dict[str, Array]) -> Self:
        """The inverse of `describe` and `arrays`."""
        name, options = description["scheme"]
        weights = arrays["matrix"] if name == Given.name else replace(as_scheme(name), **options)
        demand = cls.of(model, weights, description["seed"], arrays["grid"], description["nested"])
        if description["folds"]:
            folds = Folds.restored(storage.within("folds", arrays))
            inner_folds, resampled = description["folds"]
            demand = replace(demand, folds=folds, inner_folds=inner_folds, resampled=resampled)
        if "subgroups" not in arrays:
            return demand
        labels = arrays["subgroups"]
        groups = Subgroups(labels, model.units.grouped(labels), description["se_ratio"])
        return demand.grouped(groups)


def _within(kept: Array, weights: Array) -> Array:
    """Weights on the units that a fold keeps, unless that would leave nothing to fit."""
    both = kept * weights
    return np.where(both.any(axis=1, keepdims=True), both, kept)
