"""Exact solves on held-out weights, against which a network is validated or audited."""

from dataclasses import replace

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.generator.audit import Audit, Comparison
from genboot.generator.blueprint import Blueprint, Task
from genboot.generator.demand import Demand
from genboot.generator.networks import Network, NetworkSolver
from genboot.solvers.exact import OUTER_TOLERANCE
from genboot.solvers.folded import Folded, fold_solver
from genboot.solvers.interface import Solutions, Solver
from genboot.solvers.parallel import block_size, run_blocks, split
from genboot.solvers.scoring import scorer_for
from genboot.weights.sampler import Stream
from genboot.xla import Resident

CURVE_LIMIT = 0.005
_MOST_FOLDS = 100


class Check:
    """The exact answers for one stream of a demand's weights."""

    def __init__(self, blueprint: Blueprint, demand: Demand, stream: Stream) -> None:
        thorough = stream == Stream.AUDIT
        count = blueprint.n_audit if thorough else blueprint.n_validation
        matrix, units = demand.sampler.matrix, demand.sampler.units
        if matrix is not None and len(matrix) < 3 * blueprint.n_audit:
            raise GenbootError(
                f"A generator needs at least {3 * blueprint.n_audit} rows of your own weights, to "
                "train and be audited on different ones. Use method='exact'."
            )
        self.blueprint, self.demand = blueprint, demand
        self.grid = grid = blueprint.check_grid(demand, thorough)
        solver = blueprint.exact.for_resampling(demand.sampler, grid, OUTER_TOLERANCE)
        self.cases: dict[str, tuple[Array, Array, int]] = {}
        for kind, weights in demand.weights(stream, range(count)).items():
            size = min(block_size(len(blueprint.model.rows)), count // 2)
            parts = run_blocks(
                lambda block: solver.solve(units.expand(block), grid, blueprint.guesses(block)),
                [weights[rows] for rows in split(range(len(weights)), size)],
                size * blueprint.exact.seconds(len(grid)),
                local=True,
            )
            solutions = Solutions.stacked(list(parts))
            solved = ~solutions.status.any(axis=1)
            if solved.sum() < 8:
                raise NoExactSolves(
                    "Nearly every resample leaves some term without an estimate, so a generator "
                    "cannot be checked. Use method='exact', or weights='mammen'."
                )
            self.cases[kind] = weights[solved], solutions.coefficients[solved], int((~solved).sum())
        self.curves = (
            _Curves(blueprint, demand, demand.grid if thorough else grid, stream)
            if demand.folds
            else None
        )

    def __call__(self, network: Network, task: Resident[Task]) -> Audit:
        solver, comparisons = NetworkSolver(network, task, self.blueprint, self.grid), []
        with np.errstate(all="ignore"):  # a network that has blown up just fails
            for kind, (weights, exact, n_failed) in self.cases.items():
                answers = solver.answers(self.blueprint.inputs(self.demand, weights))
                comparisons.append(
                    Comparison(kind, weights, self.grid, exact, answers[0], answers[1], n_failed)
                )
            audit = self.blueprint.measure(comparisons)
            if self.curves is None:
                return audit
            error = self.curves.error(
                NetworkSolver(network, task, self.blueprint, self.curves.grid)
            )
        share = max(audit.share_of_limit, error / CURVE_LIMIT)
        return replace(audit, curve_error=error, share_of_limit=share)


class _Curves:
    """Exact cross-validation curves on a demand's own folds: plain and, if served, resampled."""

    def __init__(self, blueprint: Blueprint, demand: Demand, grid: Array, stream: Stream) -> None:
        assert demand.folds is not None
        exact, sampler = blueprint.exact, demand.sampler.on(stream)
        self.folds, self.grid, self.scorer = (
            demand.folds,
            grid,
            scorer_for(exact, "deviance", grid.max()),
        )
        self.weights = np.ones((1, self.folds.n_rows))
        if demand.resampled:
            self.weights = np.vstack([self.weights, sampler.units.expand(sampler.outer(range(2)))])
        self.exact = self._curves(fold_solver(exact, sampler, grid, resampled=False))

    def error(self, solver: Solver) -> float:
        """The largest relative error of this solver's curves."""
        errors = np.abs(self._curves(solver) / self.exact - 1)
        return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max())

    def _curves(self, solver: Solver) -> Array:
        folded = Folded(solver, self.grid, self.scorer)
        parts = split(range(min(self.folds.count, _MOST_FOLDS)), 10)
        return np.sum(
            [folded(self.weights, self.folds, part).sums.sum(axis=1) for part in parts], 0
        )


class NoExactSolves(GenbootError):
    """Too few resamples have an estimate for a generator to be compared with."""
