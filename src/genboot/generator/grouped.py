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
from genboot.generator.blueprint import Blueprint
from genboot.generator.smooth import ScoreSteps
from genboot.generator.steps import initial_steps
from genboot.solvers.exact import ExactSolver
from genboot.solvers.smooth.calculus import RowCalculus
from genboot.solvers.smooth.solver import SmoothSolver
from genboot.weights.units import Units
from genboot.xla import cast, in_blocks, pytree

_ONE_AT_A_TIME = Lock()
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


class GroupedBlueprint(Blueprint):
    """Unpenalised GLMs, Huber and users' losses, at one η."""

    exact: SmoothSolver
    takes_groups = True
    goal = 0.35  # the expansion's own error is beyond training's reach
    n_validation = 32
    n_audit = 208

    @property
    def task(self) -> GroupedTask:
        with _ONE_AT_A_TIME:  # the threads that check a network ask too
            return self._task

    @cached_property
    def _task(self) -> GroupedTask:
        calculus = self.exact.anchor(self.span.low).calculus
        assert isinstance(calculus, RowCalculus)
        units, p = self.demand.sampler.units, len(self.model.terms)
        width = min(-(-len(self.model.rows) // units.count), 1024)
        scores = calculus.scores()
        third = _third_derivative(calculus, scores, width).reshape(p, p * p)
        scores = units.collect(scores)
        hessians = _group_hessians(calculus, units, width).reshape(-1, p * p)
        return cast(GroupedTask(scores, hessians, third), np.float32)

    def guesses(self, weights: Array) -> Array:
        centre, basis = self.frame(self.span.low)
        return (centre - weights @ self.task.scores @ basis.T)[:, None]

    def frame(self, value: float) -> tuple[Array, Array]:
        surface = self.exact.anchor(self.span.low).surface
        return surface.centre, surface.basis

    def initial(self, rng: np.random.Generator) -> dict[str, Array]:
        return initial_steps(rng, 3, len(self.model.terms))

    def seconds(self, n_replicates: int) -> float:
        return grouped_seconds(self.exact, self.n_inputs, n_replicates)


def grouped_seconds(exact: ExactSolver, n_groups: int, n_replicates: int) -> float:
    """As `Blueprint.seconds`, before any groups exist."""
    n, p = len(exact.model.rows), len(exact.model.terms)
    checks = (GroupedBlueprint.n_validation + GroupedBlueprint.n_audit) * exact.seconds(1)
    setting_up = 0.6 + 1e-10 * (n + _POOLED_ROWS * 2 * p) * p * (p + 100)
    return setting_up + checks + n_replicates * n_groups * (1e-9 + 1.2e-11 * p * p)


def _group_hessians(calculus: RowCalculus, units: Units, width: int) -> Array:
    """(S, p, p). Groups are cut into runs of one length, so that one compilation serves all."""
    assert units.of_row is not None
    sizes = np.bincount(units.of_row)
    runs = -(-sizes // width)
    firsts, order = np.cumsum(runs) - runs, np.argsort(units.of_row, kind="stable")
    places = np.arange(len(order)) + np.repeat(firsts * width - (np.cumsum(sizes) - sizes), sizes)
    rows, weights = np.zeros((runs.sum(), width), np.int64), np.zeros((runs.sum(), width))
    rows.flat[places], weights.flat[places] = order, calculus.surface.weights[order]
    origin = np.zeros((len(rows), len(calculus.surface.centre)))
    return np.add.reduceat(_hessians(calculus, rows, weights, origin), firsts)


def _third_derivative(calculus: RowCalculus, scores: Array, width: int) -> Array:
    """(p, p, p), by differences of the Hessian of a sample that favours influential rows."""
    n, p = scores.shape
    influence = np.einsum("ij,ij->i", scores, scores)
    expected = np.cumsum(1 / n + influence / influence.sum())
    count = -(-_POOLED_ROWS // width)
    marks = (np.arange(count * width) + 0.5) * expected[-1] / (count * width)
    rows = np.searchsorted(expected, marks).reshape(count, width)
    weights = (
        calculus.surface.weights[rows]
        * expected[-1]
        / (rows.size * np.diff(expected, prepend=0)[rows])
    )
    slopes = []
    for step in _STEP * np.eye(p):
        ahead, behind = (
            _hessians(calculus, rows, weights, np.tile(end, (count, 1))) for end in (step, -step)
        )
        slopes.append((ahead - behind).sum(axis=0) / (2 * _STEP))
    return np.nan_to_num(slopes)


def _hessians(calculus: RowCalculus, rows: Array, weights: Array, deltas: Array) -> Array:
    return in_blocks(
        calculus.run_hessians, -(-_POOLED_ROWS // rows.shape[1]), rows, weights, deltas
    )
