"""The generator's task on large data: a weight for each subgroup, and no pass over the rows.

Each group's loss is expanded to second order about the full fit, and the third-order term is
pooled over the groups. On large data a replicate stays so near the full fit that little else
remains; the audit, against exact solves on the rows, measures what does.
"""

from dataclasses import dataclass
from functools import cached_property
from threading import Lock
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.generator.problem import TrainingProblem
from genboot.generator.smooth import ScoreSteps
from genboot.generator.steps import initial_steps
from genboot.solvers import ExactSolver
from genboot.solvers.smooth.derivatives import RowDerivatives
from genboot.solvers.smooth.solver import SmoothSolver
from genboot.weights import Plan, Point, Units
from genboot.xla import cast, in_blocks, pytree

_ONE_AT_A_TIME = Lock()
_MAX_CURVATURE_ENTRIES = 2**25
_POOLED_ROWS = 8192
_STEP = 3.0  # standard errors: about as far as replicates go, and enough to smooth Huber's corners


@pytree()
@dataclass(frozen=True)
class GroupedTask(ScoreSteps):
    """Scores (S, p) and Hessians (S, p²) by group, and the pooled third derivative (p, p²)."""

    scores: Any
    hessians: Any
    third: Any

    def load(self, weights: Any, position: Any) -> Any:
        p = len(self.third)
        return position, weights @ self.scores, (weights @ self.hessians).reshape(-1, p, p)

    def objective(self, delta: Any, loaded: Any) -> Any:
        _, score, hessian = loaded
        curvature = hessian / 2 + (delta @ self.third).reshape(hessian.shape) / 6
        return ((score + (curvature * delta[:, None]).sum(axis=2)) * delta).sum(axis=1)

    def first_order(self, loaded: Any) -> Any:
        return -loaded[1]


class GroupedProblem(TrainingProblem):
    """Unpenalised GLMs, Huber and users' losses, at one η."""

    exact: SmoothSolver
    takes_groups = True
    goal = 0.35  # the expansion's own error is beyond training's reach
    n_validation = 32
    n_audit = 208

    @staticmethod
    def supports(exact: ExactSolver, plan: Plan) -> bool:
        return plan.subgroups is not None and expands_by_group(
            exact, plan, plan.sampler.units.count
        )

    @property
    def task(self) -> GroupedTask:
        with _ONE_AT_A_TIME:  # the threads that check a network ask too
            return self._task

    @cached_property
    def _task(self) -> GroupedTask:
        derivatives: Any = self.exact.full_fit(self.plan.grid[0]).derivatives
        units, p = self.plan.sampler.units, len(self.model.terms)
        width = min(-(-len(self.model.rows) // units.count), 1024)
        scores = derivatives.scores()
        third = _third_derivative(derivatives, scores, width).reshape(p, p * p)
        scores = units.collect(scores)
        hessians = _group_hessians(derivatives, units, width).reshape(-1, p * p)
        return cast(GroupedTask(scores, hessians, third), np.float32)

    def guesses(self, weights: Array) -> Array:
        centre, basis = self.frame(self.plan.grid[0])
        return (centre - weights @ self.task.scores @ basis.T)[:, None]

    def frame(self, point: Point) -> tuple[Array, Array]:
        objective = self.exact.full_fit(self.plan.grid[0]).objective
        return objective.centre, objective.basis

    def initial(self, rng: np.random.Generator) -> dict[str, Array]:
        return initial_steps(rng, 3, len(self.model.terms))

    def draw_cost(self) -> float:
        return grouped_costs(self.exact, self.n_inputs)[1]

    def training_cost(self) -> float:
        return grouped_costs(self.exact, self.n_inputs)[0]


def expands_by_group(exact: ExactSolver, plan: Plan, n_groups: int) -> bool:
    """Whether the model's loss can be expanded for each of so many groups."""
    model = exact.model
    by_row = model.family.smooth and model.family.separable and model.penalty is None
    small = n_groups * len(model.terms) ** 2 <= _MAX_CURVATURE_ENTRIES
    return by_row and small and 2 * n_groups <= len(model.rows) and len(plan.grid) == 1


def grouped_costs(exact: ExactSolver, n_groups: int) -> tuple[float, float]:
    """The costs of training and of a draw, which are known before the groups are made."""
    n, p = len(exact.model.rows), len(exact.model.terms)
    checks = (GroupedProblem.n_validation + GroupedProblem.n_audit) * exact.fit_cost(1)
    expansion = 0.6 + 1e-10 * (n + _POOLED_ROWS * 2 * p) * p * (p + 100)
    return expansion + checks, n_groups * (1e-9 + 1.2e-11 * p * p)


def _group_hessians(derivatives: RowDerivatives, units: Units, width: int) -> Array:
    """(S, p, p). Groups are cut into runs of one length, so that one compilation serves all."""
    assert units.of_row is not None
    sizes = np.bincount(units.of_row)
    runs = -(-sizes // width)
    firsts, order = np.cumsum(runs) - runs, np.argsort(units.of_row, kind="stable")
    places = np.arange(len(order)) + np.repeat(firsts * width - (np.cumsum(sizes) - sizes), sizes)
    rows, weights = np.zeros((runs.sum(), width), np.int64), np.zeros((runs.sum(), width))
    rows.flat[places], weights.flat[places] = order, derivatives.objective.weights[order]
    origin = np.zeros((len(rows), len(derivatives.objective.centre)))
    return np.add.reduceat(_hessians(derivatives, rows, weights, origin), firsts)


def _third_derivative(derivatives: RowDerivatives, scores: Array, width: int) -> Array:
    """(p, p, p), by differences of the Hessian of a sample that favours influential rows."""
    n, p = scores.shape
    influence = np.einsum("ij,ij->i", scores, scores)
    expected = np.cumsum(1 / n + influence / influence.sum())
    count = -(-_POOLED_ROWS // width)
    marks = (np.arange(count * width) + 0.5) * expected[-1] / (count * width)
    rows = np.searchsorted(expected, marks).reshape(count, width)
    weights = (
        derivatives.objective.weights[rows]
        * expected[-1]
        / (rows.size * np.diff(expected, prepend=0)[rows])
    )
    slopes = []
    for step in _STEP * np.eye(p):
        ahead, behind = (
            _hessians(derivatives, rows, weights, np.tile(end, (count, 1))) for end in (step, -step)
        )
        slopes.append((ahead - behind).sum(axis=0) / (2 * _STEP))
    return np.nan_to_num(slopes)


def _hessians(derivatives: RowDerivatives, rows: Array, weights: Array, deltas: Array) -> Array:
    return in_blocks(
        derivatives.run_hessians, -(-_POOLED_ROWS // rows.shape[1]), rows, weights, deltas
    )
