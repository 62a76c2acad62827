"""The groups of a random intercept."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.errors import GenbootError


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
    def of(cls, extras: dict[str, pd.Series], has_trials: bool, counted: bool) -> "Groups":
        """From the rows' labels and weights.

        With `has_trials`, the case weights are those. A `counted` response has a known variance, so
        that even one row shows its group's intercept.
        """
        codes = pd.factorize(extras["group"], sort=True)[0]
        counts = np.ones(len(codes)) * np.asarray(extras.get("frequencies", 1))
        groups = cls(codes, counts * np.asarray(extras["case_weights"] if has_trials else 1))
        if np.bincount(codes, groups.counts).max() <= 1 and not counted:
            raise GenbootError(
                f"Each group of {extras['group'].name!r} has one row, so its random intercept "
                "cannot be told from that row's own variation. Leave it out."
            )
        for role in {"cluster", "resample_within"} & set(extras):
            groups.require_constant(pd.factorize(extras[role])[0], role)
        if "case_weights" in extras and not has_trials:
            groups.require_constant(extras["case_weights"].to_numpy(), "case_weights")
        return groups

    def require_constant(self, values: Array, name: str) -> None:
        """Refuse values (..., n) that vary within a group."""
        first = np.unique(self.of_row, return_index=True)[1][self.of_row]
        if not np.allclose(values, values[..., first], rtol=1e-9, atol=0):
            raise GenbootError(
                f"{name} must be the same on all the rows of a random intercept's group, since a "
                "group has one loss. Give each group one value."
            )
