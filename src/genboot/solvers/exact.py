"""What procedures and generators need from an exact solver, beyond `solve`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.design.products import Gram
from genboot.design.rank import triangular_factor
from genboot.errors import GenbootError, listed
from genboot.model.model import Model
from genboot.penalties import checked_lambdas
from genboot.solvers.extremes import ByExtremeRows, ExtremeRows
from genboot.solvers.fragility import fragile_directions
from genboot.solvers.interface import Solutions, Solver, Status
from genboot.solvers.one_unit import decided_directions
from genboot.weights import Grid, Plan, Point, Sampler, Units

OUTER_TOLERANCE = 1e-3  # in standard errors
INNER_TOLERANCE = 1e-2


@dataclass(frozen=True)
class Fit:
    """The full-data fit at one λ and η.

    Attributes:
        estimate: (p,).
        probes: (k, p) generic moves about one standard error long. They give any function of the
            coefficients a scale.
        influence: Returns (n, p): the change in the estimate per unit of each row's resampling
            weight, in a new array. None where that derivative does not exist.
        directions: (3, p) as in `Solutions`, if some terms run off to infinity.
        bounds: (2, p) the least and the greatest values of terms that have any, as a share does.
    """

    estimate: Array
    probes: Array
    influence: Callable[[], Array] | None
    directions: Array | None = None
    bounds: Array | None = None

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
    """A model's exact solver. Its own `solve` is accurate to 1e-6 of a standard error.

    Every cost is in nominal seconds: a formula of sizes, fitted on one machine, and never a clock.

    Attributes:
        follows_path: Whether a whole grid is solved at once, with nothing prepared for each point.
        least_training_cost: Below this cost, a job does not even load the generator's code.
        prefers_subgroups: Whether its own replicates cost far less when units are grouped.
    """

    follows_path = False
    least_training_cost = 0.6
    prefers_subgroups = False

    def __init__(self, model: Model) -> None:
        self.model, self.design = model, model.predictors

    @staticmethod
    @abstractmethod
    def supports(model: Model) -> bool:
        """Whether it solves exactly this model's loss and penalty."""

    @abstractmethod
    def fit(self, point: Point) -> Fit:
        """Fit the full data, raising `GenbootError` if they have no estimate."""

    @abstractmethod
    def fit_cost(self, n_points: int) -> float:
        """The cost of one weight vector, at so many points of a grid."""

    @property
    def uses_jax(self) -> bool:
        """Whether JAX solves its replicates, and so a GPU if there is one."""
        return False

    @property
    def overhead(self) -> float:
        """What a replicate of small data costs beyond `fit_cost`, unless a kernel solves it."""
        return 4e-5

    def cost(self, plan: Plan) -> float:
        """The cost of a whole plan."""
        return plan.n_fits * self.fit_cost(len(plan.grid))

    def solve(self, weights: Array, grid: Grid, start: Array | None = None) -> Solutions:
        """As `Solver.solve`."""
        return self._on_own_scale(None, grid, 0.0).solve(weights, grid, start)

    @cached_property
    def eta(self) -> float:
        """The model's own η, which the data decide if its family leaves it open."""
        model, family, design = self.model, self.model.family, self.design
        if family.eta is not None:
            return float(np.nan_to_num(family.eta))
        assert family.linear is not None
        assert design is not None
        n, p = design.matrix.shape
        columns = design.columns((model.factors == 0) | (2 * p <= n))  # more would fit every row
        return family.linear.choose_eta(columns, model.response - design.offset, model.weights)

    def checked(self, lam: Any = None, eta: Any = None) -> tuple[Array, Array]:
        """A call's values of λ and η, each the model's own by default."""
        model = self.model
        if lam is not None and model.penalty is None:
            raise GenbootError("lam needs a model with a penalty, such as penalty='lasso'.")
        if lam is None and model.lam is None and model.penalty is not None:
            raise GenbootError(
                "This penalised model has no lam. Give one, as in model.replace(lam=0.1), or "
                "choose it with gb.cross_validate."
            )
        try:
            etas = np.asarray(self.eta if eta is None else eta, dtype=float)
        except (TypeError, ValueError) as error:
            raise GenbootError(f"eta is {eta!r}. Give a number, such as eta=0.5.") from error
        if eta is not None:
            model.family.check_eta(etas)
        return checked_lambdas((model.lam or 0.0) if lam is None else lam), etas

    def biased(self, grid: Grid) -> bool:
        """Whether a penalty biases the estimates."""
        return self.model.penalty is not None and bool(grid.lam.any())

    def efficient_scores(self, term: int, null: float) -> Array:
        """(n,) each row's part in the score test that a term equals `null`."""
        raise GenbootError(
            f"The wild bootstrap needs a smooth loss, which {self.model.family.name} is not. Use "
            "gb.bootstrap or gb.permutation_test."
        )

    def balancing_scores(self, point: Point) -> Array | None:
        """(n, p) the rows' values whose covariance subgroups must keep, in a new array."""
        influence = self.fit(point).influence
        return influence() if influence else None

    def largest_lambda(self) -> float:
        """The least λ that leaves no penalised term in the full fit, or 0 if none does."""
        return 0.0

    def halving_lambdas(self) -> Array:
        """For each term, the λ at which the penalty's smooth part would halve it, were it alone."""
        return np.array([np.inf])

    def require_estimate(self, solved: Solutions, lam: float) -> None:
        """Refuse a penalised fit to the full data that leaves no term worth reporting."""
        if solved.status[0, 0] == Status.UNCONVERGED:
            raise GenbootError(f"The fit at lam = {lam:g} did not converge. Use a larger lam.")
        if solved.status[0, 0] == Status.SOLVED:
            return
        undetermined, drift, flat = solved.directions[0]
        terms = np.array(self.model.terms)
        remedy = "Give those terms a penalty factor above 0." if lam else "Use a positive lam."
        if undetermined.any():
            raise GenbootError(
                f"Without a penalty, {listed(terms[undetermined != 0])} cannot be told apart: they "
                f"are collinear, or there are fewer rows than terms. {remedy}"
            )
        moves = np.abs(self.design.matrix @ drift)[self.model.weights > 0] if self.design else None
        if moves is None or moves.min() > 1e-6 * moves.max():
            raise GenbootError(
                f"The data show separation: unpenalised, {listed(terms[flat != 0])} would run off "
                f"to infinity, and no row is left for the others. {remedy}"
            )

    def for_resampling(self, sampler: Sampler, grid: Grid, tolerance: float) -> Solver:
        """A solver for this sampler's row weights, accurate to `tolerance` standard errors.

        It is sent to workers, so it holds only the arrays that it needs.
        """
        return self._on_own_scale(sampler, grid, tolerance)

    @abstractmethod
    def _solver(self, sampler: Sampler | None, grid: Grid, tolerance: float) -> Solver:
        """The solver for a sampler's weights or, without one, the precise one for any weights."""

    def for_model(self, model: Model) -> ExactSolver:
        """The same kind of solver, for an altered copy of the model."""
        solver = type(self)(model)
        solver.eta = self.eta
        return solver

    @cached_property
    def extremes(self) -> ExtremeRows:
        return ExtremeRows(self.model)

    def _on_own_scale(self, sampler: Sampler | None, grid: Grid, tolerance: float) -> Solver:
        """`_solver`, wrapped so that a replicate without an extreme row is whitened anew."""
        whole = self._solver(sampler, grid, tolerance)
        if not len(self.extremes.rows):
            return whole
        return ByExtremeRows(self.extremes, whole, partial(self._for, sampler, grid, tolerance))

    def _for(self, sampler: Sampler | None, grid: Grid, tolerance: float, model: Model) -> Solver:
        return self.for_model(model)._on_own_scale(sampler, grid, tolerance)

    @cached_property
    def one_unit_directions(self) -> Array:
        """(k, p) the directions that one unit decides. A penalty holds its own terms."""
        model, free = self.model, self.model.factors == 0
        if not free.any() or (design := self.design) is None:
            return np.zeros((0, len(free)))
        found = decided_directions(
            design.columns(free), model.weights, model.units, design.baselines
        )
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
        # Of 64 thinned samples with this share, some one loses a direction on that many units 99%
        # of the time. Each needs four units, and a fifth more than the share still finds most.
        share = 1 - 0.07 ** (1 / fewest_safe)
        return self._loses_directions(
            sampler, np.clip(4.001 / sampler.units.count, share, 1.2 * share)
        )

    def _loses_directions(self, sampler: Sampler, kept_share: float) -> bool:
        model = self.model
        if self.design is None:
            return False
        design = self.design.columns(model.factors == 0)
        return loses_directions(model, design, sampler.units, kept_share)


def loses_directions(model: Model, design: Array, units: Units, kept_share: float) -> bool:
    """Whether the rows with some outcome hold a direction of these columns by only a few units."""
    if not model.family.has_intercept:
        design = np.column_stack([design, np.ones(len(design))])
    if not design.size:
        return False
    # What a sample of the rows supports, they all do, and that settles most large data.
    stride = len(design) // 2**15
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
