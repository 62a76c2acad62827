"""Exact solves on held-out weights, against which a network is validated or audited."""

from dataclasses import replace

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.generator.audit import Audit, Comparison
from genboot.generator.choose import NoGenerator
from genboot.generator.networks import Network, NetworkSolver
from genboot.generator.problem import Task, TrainingProblem
from genboot.solvers import OUTER_TOLERANCE, Solutions, block_size, run_blocks, split
from genboot.weights import Plan, Stream
from genboot.xla import Resident

CURVE_LIMIT = 0.005


class Check:
    """The exact answers for one stream of a plan's weights."""

    def __init__(self, problem: TrainingProblem, plan: Plan, stream: Stream) -> None:
        thorough = stream == Stream.AUDIT
        count = problem.n_audit if thorough else problem.n_validation
        matrix, units = plan.sampler.matrix, plan.sampler.units
        if matrix is not None and len(matrix) < 3 * problem.n_audit:
            raise GenbootError(
                f"A generator needs at least {3 * problem.n_audit} rows of your own weights, to "
                "train and be audited on different ones. Use method='exact'."
            )
        self.problem, self.plan = problem, plan
        self.grid = grid = problem.check_grid(plan, thorough)
        solver = problem.exact.for_resampling(plan.sampler, grid, OUTER_TOLERANCE)
        self.cases: dict[str, tuple[Array, Array, int]] = {}
        for kind, weights in plan.weights(stream, range(count)).items():
            size = min(block_size(len(problem.model.rows)), count // 2)
            parts = run_blocks(
                lambda block: solver.solve(units.expand(block), grid, problem.guesses(block)),
                [weights[rows] for rows in split(range(len(weights)), size)],
                size * problem.exact.fit_cost(len(grid)),
                local=True,
            )
            solutions = Solutions.stacked(list(parts))
            solved = ~solutions.status.any(axis=1)
            if solved.sum() < 8:
                raise NoGenerator(
                    "Nearly every resample leaves some term without an estimate, so a generator "
                    "cannot be checked. Use method='exact', or weights='mammen'."
                )
            self.cases[kind] = weights[solved], solutions.coefficients[solved], int((~solved).sum())
        self.curve_grid, audit = plan.grid if thorough else grid, plan.curve_audit
        self.curve_error = audit and audit(problem.exact, plan, self.curve_grid, stream)

    def __call__(self, network: Network, task: Resident[Task]) -> Audit:
        solver, comparisons = NetworkSolver(network, task, self.problem, self.grid), []
        reach = np.zeros(2)
        with np.errstate(all="ignore"):  # a network that has blown up just fails
            for kind, (weights, exact, n_failed) in self.cases.items():
                fits, linear, distances = solver.answers(self.problem.inputs(self.plan, weights))
                comparisons.append(
                    Comparison(kind, weights, self.grid, exact, fits, linear, n_failed)
                )
                reach = np.fmax(reach, distances.max(axis=0))
            audit = self.problem.measure(comparisons)
            # Only an expansion has a reach, and not one of format 1, whose steps have "features".
            expands = network.architecture == "anchored" and not self.problem.reads_data
            if expands and "features" not in network.parameters:
                audit = replace(audit, reach=reach.tolist())
            if self.curve_error is None:
                return audit
            error = self.curve_error(NetworkSolver(network, task, self.problem, self.curve_grid))
        share = max(audit.share_of_limit, error / CURVE_LIMIT)
        return replace(audit, curve_error=error, share_of_limit=share)
