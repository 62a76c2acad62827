"""Exact solves on held-out weights, against which a network is validated or audited."""

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.generator.audit import Audit, Comparison
from genboot.generator.blueprint import Blueprint, Task
from genboot.generator.demand import Demand
from genboot.generator.networks import Network, NetworkSolver
from genboot.solvers.exact import OUTER_TOLERANCE
from genboot.solvers.interface import Solutions
from genboot.solvers.parallel import block_size, run_blocks, split
from genboot.solvers.xla import Resident
from genboot.weights.sampler import Stream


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
                lambda block: solver.solve(units.expand(block), grid),
                [weights[rows] for rows in split(range(len(weights)), size)],
                size * blueprint.exact.seconds(len(grid)),
                local=True,
            )
            solutions = Solutions.stacked(list(parts))
            solved = ~solutions.status.any(axis=1)
            if solved.sum() < 8:
                raise NoExactSolves(
                    "Nearly every resample leaves some term without an estimate, so a generator "
                    "cannot be checked. Use method='exact', or weights='dirichlet'."
                )
            self.cases[kind] = weights[solved], solutions.coefficients[solved], int((~solved).sum())

    def __call__(self, network: Network, task: Resident[Task]) -> Audit:
        solver, comparisons = NetworkSolver(network, task, self.blueprint, self.grid), []
        with np.errstate(all="ignore"):  # a network that has blown up just fails
            for kind, (weights, exact, n_failed) in self.cases.items():
                answers = solver.answers(self.blueprint.inputs(self.demand, weights))
                comparisons.append(
                    Comparison(kind, weights, self.grid, exact, answers[0], answers[1], n_failed)
                )
            return self.blueprint.measure(comparisons)


class NoExactSolves(GenbootError):
    """Too few resamples have an estimate for a generator to be compared with."""
