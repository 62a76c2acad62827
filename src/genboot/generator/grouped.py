"""The generator's task on large data: a weight for each subgroup, and no pass over the rows.

Each group's loss is expanded to second order about the full fit, and the third-order term is
pooled over the groups. On large data a replicate stays so near the full fit that little else
remains; the audit, against exact solves on the rows, measures what does.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from genboot.arrays import Array
from genboot.generator.blueprint import Blueprint
from genboot.generator.smooth import ScoreSteps
from genboot.generator.steps import initial_steps
from genboot.solvers.exact import ExactSolver
from genboot.solvers.smooth.rows import SeparateRows
from genboot.solvers.smooth.solver import SmoothSolver
from genboot.solvers.smooth.surface import Surface
from genboot.solvers.xla import cast, compiled, in_blocks, pytree
from genboot.weights.units import Units

_POOLED_ROWS = 8192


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

    @cached_property
    def task(self) -> GroupedTask:
        anchor = self.exact.anchor(self.span.low)
        units, p = self.demand.sampler.units, len(self.model.terms)
        hessians = _GroupHessians(anchor.surface, units)
        by_group = hessians.by_group()
        scores = units.collect(anchor.calculus.scores())
        task = GroupedTask(scores, by_group.reshape(-1, p * p), hessians.slope().reshape(p, p * p))
        return cast(task, np.float32)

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


class _GroupHessians:
    """Splits the groups' rows into runs of one length, so that one compilation serves all."""

    def __init__(self, surface: Surface, units: Units) -> None:
        assert units.of_row is not None
        self.surface, self.p = surface, len(surface.centre)
        sizes = np.bincount(units.of_row)
        width = int(min(np.ceil(sizes.mean()), 1024))
        runs = -(-sizes // width)
        self.firsts = np.cumsum(runs) - runs
        order = np.argsort(units.of_row, kind="stable")
        places = np.arange(len(order)) + np.repeat(
            self.firsts * width - (np.cumsum(sizes) - sizes), sizes
        )
        self.rows = np.zeros((runs.sum(), width), np.int64)
        self.weights = np.zeros(self.rows.shape)
        self.rows.flat[places], self.weights.flat[places] = order, surface.weights[order]

    def by_group(self) -> Array:
        """(S, p, p) at the full fit."""
        everything = np.arange(len(self.rows))
        hessians = self._of_runs(everything, np.zeros((len(everything), self.p)))
        return np.add.reduceat(hessians, self.firsts)

    def slope(self) -> Array:
        """(p, p, p): the whole Hessian's derivative, by differences over a sample of the runs."""
        count = min(len(self.rows), -(-_POOLED_ROWS // self.rows.shape[1]))
        sample = np.linspace(0, len(self.rows) - 1, count).astype(int)
        step = 0.1 * np.sqrt(len(self.surface.weights))  # wide enough to smooth Huber's corners
        points = np.repeat(step * np.stack([np.eye(self.p), -np.eye(self.p)], axis=1), count, 1)
        slopes = []
        for ends in points:
            hessians = self._of_runs(np.tile(sample, 2), ends)
            slopes.append((hessians[:count] - hessians[count:]).sum(axis=0) / (2 * step))
        return np.nan_to_num(slopes) * self.weights.sum() / self.weights[sample].sum()

    def _of_runs(self, runs: Array, deltas: Array) -> Array:
        def hessians(block: Array, delta: Array) -> Array:
            assert isinstance(self.surface.rows, SeparateRows)
            rows = self.surface.rows.taken(lambda column: column.take(self.rows[block], axis=0))
            inputs = rows, self.weights[block], delta, self.surface.eta
            return _run_hessians(*cast(inputs, np.float32))

        return in_blocks(hessians, -(-_POOLED_ROWS // self.rows.shape[1]), runs, deltas)


@compiled
def _run_hessians(rows: Any, weights: Any, deltas: Any, eta: Any) -> Any:
    def hessian(run: Any, delta: Any) -> Any:
        own = rows.taken(lambda column: column[run])
        return jax.hessian(lambda at: own.total(at[None], weights[run][None], eta)[0])(delta)

    return jax.vmap(hessian)(jnp.arange(len(deltas)), deltas)
