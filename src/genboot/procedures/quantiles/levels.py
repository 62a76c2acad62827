"""A quantile process as one bootstrap, with the values at all its levels side by side."""

from dataclasses import replace
from functools import wraps
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.limits import require_room
from genboot.procedures.bootstrap.jackknife import Jackknife
from genboot.procedures.bootstrap.replicates import Replicates
from genboot.procedures.quantity import Quantity, Statistic
from genboot.weights.grid import Grid


def level_names(taus: Array, columns: list[Any]) -> list[str]:
    """What messages call the values at all levels, side by side."""
    return [f"{column} at {tau:g}" for tau in taus for column in columns]


def by_level(statistic: Statistic, n_levels: int) -> Statistic:
    """Adapt a function of (levels, terms) to the values side by side."""

    @wraps(statistic.function, updated=())
    def function(theta: Array, *weights: Array) -> Any:
        return statistic.function(theta.reshape(*theta.shape[:-1], n_levels, -1), *weights)

    return replace(statistic, function=function)


class LevelReplicates(Replicates):
    """Replicates whose jackknife holds the rows' influence at only one level at a time."""

    @classmethod
    def of(cls, replicates: Replicates) -> "LevelReplicates":
        return cls(
            replicates.runner, replicates.solutions, replicates.n_inner, replicates._jackknives
        )

    def extended(self, more: int) -> "LevelReplicates":
        return self.of(super().extended(more))

    def acceleration(self, quantity: Quantity) -> Array | None:
        if self.sampler.scheme.skewness is not None and quantity.weighted not in self._jackknives:
            self._jackknives[quantity.weighted] = self._jackknife(quantity.weighted)
        return super().acceleration(quantity)

    def _jackknife(self, weighted: bool) -> Jackknife:
        exact, grid = self.runner.exact, self.runner.plan.grid
        # Every level pools the same units, so their fits line up.
        levels = (Jackknife(exact, Grid.of(*at), exact.fit(at), weighted) for at in grid)
        joined = next(levels)
        require_room(
            "The fits behind BCa and a saved result",
            len(joined.fits),
            len(self.fit.estimate),
            "Use fewer levels.",
        )
        joined.fits = np.hstack([joined.fits, *(level.fits for level in levels)])
        return joined
