"""A model whose weights or offset are estimated by other models."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.model.source import Source
from genboot.model.union import Union

ROLES = ("case_weights", "offset")
_DOMINANT = 0.1  # of the total weight


@dataclass(frozen=True, eq=False)
class Estimated:
    """A `Fitted` for one source's data.

    Attributes:
        fitted: The first stage and its function.
        places: For each row of the data, which of the function's values is its own, or −1.
    """

    fitted: Any
    places: Array

    @classmethod
    def all_of(cls, source: Source, options: dict[str, Any]) -> dict[str, Estimated]:
        """By role, for those of a model's options that have a first stage."""
        staged = {role: value for role, value in options.items() if hasattr(value, "places_in")}
        if wrong := set(staged) - set(ROLES):
            raise GenbootError(f"{wrong.pop()} cannot be estimated. Pass a column for it.")
        return {role: cls(fitted, fitted.places_in(source)) for role, fitted in staged.items()}

    @property
    def column(self) -> Array:
        """The values at the first stage's estimate, with NaN for rows that it leaves out."""
        return np.where(self.places < 0, np.nan, self.fitted.at_estimate[self.places])


@dataclass(frozen=True, eq=False)
class Stages:
    """The last stage, with its estimated values held fixed, and what estimates them."""

    last: Any
    estimated: dict[str, Estimated]
    union: Union

    @classmethod
    def of(cls, last: Any, estimated: dict[str, Estimated]) -> Stages:
        if last.groups:
            raise GenbootError(
                "A random intercept takes no estimated weights or offset. Use cluster= instead."
            )
        firsts = [part.fitted.model for part in estimated.values()]
        return cls(last, estimated, Union.of([last, *firsts]))

    def resampled(self) -> Any:
        """The last stage over the rows of all the stages. Those that it lacks have no weight."""
        last, union = self.last, self.union
        stand_ins, weights = np.zeros(len(union.rows), int), np.zeros(len(union.rows))
        stand_ins[union.places[0]], weights[union.places[0]] = range(len(last.rows)), last.weights
        whole = last.thinned(stand_ins) if len(last.response) else last
        return whole.altered(rows=union.rows, weights=weights, units=union.units, stages=self)

    def facts(self) -> dict[str, str]:
        """What a summary says about the earlier stages."""
        facts = {
            role.replace("_", " ").capitalize(): part.fitted.description
            for role, part in self.estimated.items()
        }
        if "case_weights" in self.estimated:
            weights, counts = self._individuals()
            effective = (counts @ weights) ** 2 / (counts @ weights**2)
            facts["Case weights"] += (
                f"; from {weights.min():.3g} to {weights.max():.3g}, as informative as "
                f"{effective:,.0f} equal ones"
            )
        if len(self.last.rows) < len(self.union.rows):
            facts["Rows"] = (
                f"{len(self.union.rows):,}, of which {len(self.last.rows):,} in the last stage"
            )
        return facts

    def cautions(self) -> list[str]:
        """Whether some estimated weight is extreme."""
        weights, counts = self._individuals()
        share = weights.max() / (counts @ weights)
        if "case_weights" not in self.estimated or share < max(_DOMINANT, 10 / counts.sum()):
            return []
        return [
            f"One row has an extreme weight, {weights.max():.3g} or {share:.0%} of the total, so "
            "the estimate rests on it and intervals may be too narrow. Use estimand='overlap', or "
            "leave out the rows that the other group does not resemble."
        ]

    def _individuals(self) -> tuple[Array, Array]:
        counts = np.asarray(self.union.design.get("frequencies", np.ones(len(self.union.rows))))
        counts = counts[self.union.places[0]]
        return self.last.weights / counts, counts
