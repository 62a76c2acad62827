"""What procedures and generators need from an exact solver, beyond `solve`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from genboot.arrays import Array
from genboot.model.model import Model
from genboot.model.rank import triangular_factor
from genboot.solvers.extremes import ByExtremeRows, ExtremeRows
from genboot.solvers.fragility import fragile_directions
from genboot.solvers.interface import Solutions, Solver, Status
from genboot.solvers.matrices import Gram
from genboot.solvers.one_unit import decided_directions
from genboot.weights.sampler import Sampler
from genboot.weights.units import Units

OUTER_TOLERANCE = 1e-3  # in standard errors
INNER_TOLERANCE = 1e-2


@dataclass(frozen=True)
class Fit:
    """The full-data fit at one grid value.

    Attributes:
        estimate: (p,).
        probes: (k, p) generic moves about one standard error long. They give any function of the
            coefficients a scale.
        influence: Returns (n, p): the change in the estimate per unit of each row's resampling
            weight, in a new array. None where that derivative does not exist.
        directions: (3, p) as in `Solutions`, if some terms run off to infinity.
    """

    estimate: Array
    probes: Array
    influence: Callable[[], Array] | None
    directions: Array | None = None

    @property
    def solution(self) -> Solutions:
        """As one solve."""
        solved = Solutions.solved(self.estimate[None, None])
        if self.directions is None:
            return solved
        return Solutions(solved.coefficients, solved.status + Status.PARTIAL, self.directions[None])


def generic_vectors(count: int, length: int) -> Array:
    """Fixed normal vectors, which are orthogonal to nothing that a user would ask about."""
    return np.random.default_rng(length).standard_normal((count, length))


class ExactSolver(ABC):
    """A model's exact solver. Its own `solve` is accurate to 1e-6 of a standard error."""

    quickest_generator = 0.6  # seconds; below this, auto does not even load the generator's code

    def __init__(self, model: Model) -> None:
        self.model = model

    @property
    def own_value(self) -> float | None:
        """The model's own grid value: its λ if it is penalised (None if unset), else its η."""
        return self.model.lam if self.model.penalty is not None else self.model.family.eta

    def solve(self, weights: Array, grid: Array, start: Array | None = None) -> Solutions:
        """As `Solver.solve`."""
        return self._on_own_scale(None, grid, 0.0).solve(weights, grid, start)

    @abstractmethod
    def fit(self, value: float) -> Fit:
        """Fit the full data, raising `GenbootError` if they have no estimate."""

    @abstractmethod
    def seconds(self, n_values: int) -> float:
        """Rough time for one replicate at `n_values` grid values, from sizes alone."""

    def for_resampling(self, sampler: Sampler, grid: Array, tolerance: float) -> Solver:
        """A solver for this sampler's row weights, accurate to `tolerance` standard errors.

        It is sent to workers, so it holds only the arrays that it needs.
        """
        return self._on_own_scale(sampler, grid, tolerance)

    @abstractmethod
    def _solver(self, sampler: Sampler | None, grid: Array, tolerance: float) -> Solver:
        """The solver for a sampler's weights or, without one, the precise one for any weights."""

    def for_model(self, model: Model) -> "ExactSolver":
        """The same kind of solver, for an altered copy of the model."""
        return type(self)(model)

    @cached_property
    def extremes(self) -> ExtremeRows:
        return ExtremeRows(self.model)

    def _on_own_scale(self, sampler: Sampler | None, grid: Array, tolerance: float) -> Solver:
        whole = self._solver(sampler, grid, tolerance)
        if not len(self.extremes.rows):
            return whole
        return ByExtremeRows(self.extremes, whole, partial(self._for, sampler, grid, tolerance))

    def _for(self, sampler: Sampler | None, grid: Array, tolerance: float, model: Model) -> Solver:
        return self.for_model(model)._on_own_scale(sampler, grid, tolerance)

    @cached_property
    def decided(self) -> Array:
        """(k, p) the directions that one unit decides. A penalty holds its own terms."""
        model, free = self.model, self.model.factors == 0
        if not free.any():
            return np.zeros((0, len(free)))
        design = model.design() if free.all() else model.design()[:, free]
        strata = None
        if model.family.name == "cox":
            strata = np.zeros(len(design), int) if model.baselines is None else model.baselines
        found = decided_directions(design, model.weights, model.units, strata)
        directions = np.zeros((len(found), len(free)))
        directions[:, free] = found
        return directions

    @contextmanager
    def preparing(self) -> Iterator[None]:
        """Wraps a job that will resample, whose code may then be compiled during the full fit."""
        yield

    def failure_likely(self, sampler: Sampler, n_outer: int, n_inner: int) -> bool:
        """Whether over 0.01 replicates may lose a level, or all its events or non-events."""
        if not sampler.drops_units and not n_inner:
            return False
        if 0 < len(self.extremes.rows) <= 30:  # nor could a generator follow a change of scale
            return True
        # A unit misses a resample with probability 0.37, and an inner one with 0.53.
        rate = -np.log(0.53 if n_inner else 0.37)
        fewest_safe = np.log(100 * n_outer * max(n_inner, 1)) / rate
        return self._loses_directions(sampler, 1 - 0.07 ** (1 / fewest_safe))

    def _loses_directions(self, sampler: Sampler, kept_share: float) -> bool:
        model = self.model
        free = model.factors == 0
        design = model.design() if free.all() else model.design()[:, free]
        if model.family.name == "cox":
            design = np.column_stack([design, np.ones(len(design))])
        if not design.size:
            return False
        # What a sample of the rows supports, they all do, and that settles most large data.
        stride, units = len(design) // 2**15, sampler.units
        for mask in model.family.outcomes(model.response) or [np.array(True)]:
            present = (model.weights > 0) * mask * 1.0
            if stride > 1:
                sample = design[::stride], present[::stride], units.thinned(stride)
                if not _can_lose_rank(*sample, kept_share):
                    continue
            if _can_lose_rank(design, present, units, kept_share):
                return True
        return False


def _can_lose_rank(design: Array, present: Array, units: Units, kept_share: float) -> bool:
    factor = triangular_factor(design, present)
    if (np.abs(np.diag(factor)) <= 1e-9 * np.linalg.norm(factor, axis=0)).any():
        return True
    rows = design @ np.linalg.inv(factor)
    rows *= present[:, None]
    return bool(fragile_directions(Gram(rows), rows, units, kept_share).size)
