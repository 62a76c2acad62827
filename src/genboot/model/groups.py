"""The groups of a random intercept."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.families import Family


@dataclass(frozen=True, eq=False)
class Groups:
    """Each has one loss, and so one weight.

    Attributes:
        of_row: (n,) codes from 0.
        counts: (n,) how many times each row counts within its group: its frequency and its trials.
    """

    of_row: Array
    counts: Array

    @classmethod
    def of(
        cls, family: Family, y: Array, extras: dict[str, pd.Series], cbind: bool, weighted: bool
    ) -> Groups:
        """From the rows' labels and weights. Those of counts or proportions are their trials."""
        if cbind and weighted:
            raise GenbootError(
                "With a random intercept, cbind takes no case_weights. Leave them out."
            )
        has_trials = cbind or (family.binary and weighted and bool((y % 1 > 0).any()))
        codes, name = pd.factorize(extras["group"], sort=True)[0], extras["group"].name
        counts = np.ones(len(codes)) * np.asarray(extras.get("frequencies", 1))
        groups = cls(codes, counts * np.asarray(extras["case_weights"] if has_trials else 1))
        # A count or a proportion has a variance of its own, which shows even in one row.
        known_variance = (y % 1 > 0).any() if family.binary else family.can_diverge
        if not known_variance and np.array_equal(y, y[groups.first_rows]):
            raise GenbootError(
                f"The response never varies within a group of {name!r}, as when each has one row, "
                "so its random intercept cannot be estimated. Leave it out, and pass the group as "
                "cluster=."
            )
        for role in {"cluster", "resample_within"} & set(extras):
            groups.require_constant(pd.factorize(extras[role])[0], role)
        if "case_weights" in extras and not has_trials:
            groups.require_constant(extras["case_weights"].to_numpy(), "case_weights")
        return groups

    @property
    def first_rows(self) -> Array:
        """(n,) the first row of each row's group."""
        return np.unique(self.of_row, return_index=True)[1][self.of_row]

    def require_constant(self, values: Array, name: str) -> None:
        """Refuse values (..., n) that vary within a group."""
        if not np.allclose(values, values[..., self.first_rows], rtol=1e-9, atol=0):
            raise GenbootError(
                f"{name} must be the same on all the rows of a random intercept's group, since a "
                "group has one loss. Give each group one value."
            )
