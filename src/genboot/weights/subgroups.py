"""Random groups of units that share a weight, balanced so that they keep the rows' covariance.

S random groups add noise of about `1/√(2S)` to every standard error. Swapping units between
groups, whenever that brings the groups' sandwich covariance nearer the rows', removes it.
"""

from dataclasses import dataclass

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.kernels import cached_kernel
from genboot.weights.discrete import integers, uniform
from genboot.weights.units import Units

TOLERANCE = 0.01  # of a standard error
_SWAPS_A_ROUND = 8192
_ROUNDS = 60


@dataclass(frozen=True, eq=False)
class Subgroups:
    """The groups, and how well they stand in for the rows.

    Attributes:
        labels: The group of each of the model's units.
        units: The groups, as things to resample.
        se_ratio: The group-level sandwich standard error over the row-level one, for the term or
            combination of terms where it is farthest from 1. NaN if the model has no sandwich.
    """

    labels: Array
    units: Units
    se_ratio: float

    @property
    def faithful(self) -> bool:
        return abs(self.se_ratio - 1) <= TOLERANCE


def make_subgroups(
    units: Units, count: int, influence: Array | None, rng: np.random.Generator
) -> Subgroups:
    """Form about `count` groups, never splitting a unit or mixing strata.

    Args:
        units: The model's units.
        count: A stratum gets its share of these, and at least three if it has three units.
        influence: (n, p) each row's influence on the estimate; it is overwritten.
        rng: The source of the grouping.
    """
    if units.repeated:
        raise GenbootError(
            "Subgroups cannot be used with frequencies, which group rows already. "
            "Leave out n_subgroups."
        )
    bits, sizes = rng.bit_generator, units.sizes
    shares = np.minimum(sizes, np.maximum(np.rint(count * sizes / units.count), min(3, count)))
    shares = shares.astype(np.int64)
    shuffled = np.argsort(units.stratum + uniform(bits, units.count))
    labels = (np.cumsum(shares) - shares)[units.stratum] + shuffled % shares[units.stratum]
    if shares.sum() == units.count:
        return Subgroups(np.arange(units.count), units.grouped(np.arange(units.count)), 1.0)
    groups = units.grouped(labels)
    if influence is None:
        return Subgroups(labels, groups, np.nan)

    sums = groups.centred(influence)
    scores = units.centred(influence)
    whitening = _whitening(units.covariance(scores))
    sums = sums @ whitening
    for rounds_left in reversed(range(_ROUNDS)):
        excess = (sums.T * groups.inflation) @ sums - np.eye(sums.shape[1])
        ratios = np.sqrt(np.maximum(1 + np.linalg.eigvalsh(excess), 0))
        se_ratio = float(ratios[np.abs(ratios - 1).argmax()])
        if abs(se_ratio - 1) < TOLERANCE / 4 or not rounds_left:
            break
        first = integers(bits, np.full(_SWAPS_A_ROUND, units.count))
        stratum = units.stratum[first]
        second = units.bounds[stratum] + integers(bits, sizes[stratum])
        changes = (scores[second] - scores[first]) @ whitening
        _swap_if_better(first, second, changes, labels, sums, groups.inflation, excess)
    return Subgroups(labels, units.grouped(labels), se_ratio)


def _whitening(covariance: Array) -> Array:
    """A map to coordinates in which `covariance` is the identity."""
    spread = np.sqrt(np.diag(covariance)) + 1e-300
    values, vectors = np.linalg.eigh(covariance / spread / spread[:, None])
    varying = values > 1e-12
    return vectors[:, varying] / np.sqrt(values[varying]) / spread[:, None]


@cached_kernel(fastmath={"reassoc", "contract"})
def _swap_if_better(
    first: Array,
    second: Array,
    changes: Array,
    labels: Array,
    sums: Array,
    inflation: Array,
    excess: Array,
) -> None:
    """Make each proposed swap that lowers the sum of squares of `excess`, in place."""
    p = len(excess)
    gap = np.empty(p)
    for trial in range(len(first)):
        a, b, change = labels[first[trial]], labels[second[trial]], changes[trial]
        if a == b:
            continue
        # The swap adds gap·changeᵀ and its transpose to the covariance.
        along = gaps = lengths = cross = 0.0
        for i in range(p):
            gap[i] = inflation[a] * (sums[a, i] - sums[b, i] + change[i])
            gaps += gap[i] ** 2
            lengths += change[i] ** 2
            cross += gap[i] * change[i]
            for j in range(p):
                along += gap[i] * excess[i, j] * change[j]
        if 2 * along + gaps * lengths + cross**2 < 0:
            labels[first[trial]], labels[second[trial]] = b, a
            for i in range(p):
                sums[a, i] += change[i]
                sums[b, i] -= change[i]
                for j in range(p):
                    excess[i, j] += gap[i] * change[j] + change[i] * gap[j]
