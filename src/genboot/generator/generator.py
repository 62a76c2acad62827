"""A trained generator."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from genboot import storage
from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.generator.audit import Audit
from genboot.generator.checking import Check
from genboot.generator.choose import training_problems
from genboot.generator.networks import Network, NetworkSolver
from genboot.generator.problem import Task, TrainingProblem
from genboot.generator.training import Schedule, fit_network
from genboot.limits import require_count
from genboot.model.model import Model
from genboot.report.summary import Summary
from genboot.result import Packed, Result
from genboot.solvers import ExactSolver, Solutions, Solver
from genboot.solvers.solve import broadcast_solves
from genboot.weights import Grid, Plan, Stream, random_stream
from genboot.xla import Resident, in_background

_QUICK, _SLOW = 3.0, 20.0  # nominal seconds


@dataclass(frozen=True, eq=False, repr=False)
class Generator(Result):
    """A network `G(weights, lam, eta)` that returns a model's refit. `train` makes one.

    Attributes:
        audit: Its accuracy against exact solves on fresh weights.
        history: By training step, the `objective` on a fixed batch (less the full fit's) and the
            RMS `error` on validation weights.
    """

    kind = "generator"

    problem: TrainingProblem
    task: Resident[Task]
    network: Network
    history: pd.DataFrame
    audit: Audit

    @classmethod
    def trained(
        cls, exact: ExactSolver, plan: Plan, architecture: str, schedule: Schedule
    ) -> Generator:
        """Build a generator in stages, each only if the one before fails its audit."""
        tried: list[Generator] = []
        problems = list(training_problems(exact, plan))
        # "auto" has a budget, and tries only the first: a network that reads the data is no
        # quicker than solving.
        tries_all = architecture == "anchored" and schedule.budget == np.inf
        if tries_all:
            # With many terms for each unit, an expansion is larger than the data that it replaces.
            problems.sort(key=lambda problem: problem.draw_cost() * (1 + problem.reads_data))
        for problem in problems:
            if tried and problem.training_cost() > _SLOW:
                break
            tried.append(cls._started(problem, architecture, schedule))
            if tried[-1].audit.share_of_limit <= 1 or not tries_all or plan.subgroups:
                break
        return min(tried, key=lambda generator: generator.audit.share_of_limit)

    @classmethod
    def _started(cls, problem: TrainingProblem, architecture: str, schedule: Schedule) -> Generator:
        grid = problem.plan.grid.taken(0)
        problem.exact.fit(grid[0])  # now, or both threads below would make it
        rng = random_stream(problem.plan.sampler.seed, Stream.NETWORK)
        network = Network.initial(architecture, problem, rng, schedule.width, schedule.depth)

        def prepare() -> Resident[Task]:
            task = Resident(problem.task)
            NetworkSolver(network, task, problem, grid).answers(np.ones((1, problem.n_inputs)))
            return task

        # Compiling takes one core, so the network's is done beside the exact solver's.
        prepared = in_background(prepare)
        check = Check(problem, problem.plan, Stream.AUDIT)
        audit = _audit(check, network, prepared.result(), 0)
        history = pd.DataFrame(
            {"objective": np.nan, "error": audit.error}, pd.Index([0], name="step")
        )
        generator = cls(problem, prepared.result(), network, history, audit)
        cost = problem.first_cycle * problem.step_cost()
        # Unasked, an expansion that passes is trained only where that is quick.
        wanted = schedule.always and (schedule.max_steps or problem.reads_data or cost < _QUICK)
        if (audit.share_of_limit <= 1 and not wanted) or cost > schedule.budget:
            return generator
        if audit.n_failed and schedule.budget < np.inf:  # no training could pass that audit
            return generator
        return generator._continued(schedule, check)

    def _continued(self, schedule: Schedule, check: Check) -> Generator:
        def passes(network: Network) -> bool:
            return check(network, self.task).share_of_limit <= 1

        done = int(self.history.index[-1])
        network, steps, more = fit_network(
            self.problem, self.task, self.network, schedule, done, passes
        )
        history = pd.concat([self.history, more.iloc[1:]]) if done else more
        anew = network.parameters.keys() != self.network.parameters.keys()
        audit = _audit(check, network, self.task, steps + self.audit.steps * (not anew))
        if self.audit.passed and not audit.passed:
            return replace(self, history=history)
        return replace(self, network=network, history=history, audit=audit)

    @property
    def model(self) -> Model:
        """The model that it refits."""
        return self.problem.model

    @property
    def architecture(self) -> str:
        """The name of its architecture."""
        return self.network.architecture

    @property
    def steps(self) -> int:
        """Training steps taken. `audit.steps` counts those behind the weights in use."""
        return int(self.history.index[-1])

    @property
    def subgroups(self) -> Array | None:
        """Each row's subgroup, or None if every row has its own weight."""
        groups = self.problem.plan.subgroups
        return groups.units.of_row if groups else None

    def __call__(self, weights: Any, lam: Any = None, eta: Any = None) -> Array:
        """Refit, as `solve` does, but by the network. `lam` and `eta` must be in its range."""
        problem, vectors = self.problem, self.model.row_weights(weights)
        domain = problem.domain  # a value that it was trained on alone need not be given
        if lam is None and domain.lam.single and self.model.penalty:
            lam = domain.lam.low
        lams, etas = problem.exact.checked(lam, eta)
        if eta is None and domain.eta.single:
            etas = np.array(domain.eta.low)
        if (labels := self.subgroups) is not None:
            first = np.unique(labels, return_index=True)[1]
            if not np.allclose(vectors[..., first[labels]], vectors, rtol=1e-6, atol=0):
                raise GenbootError(
                    "This generator was trained on subgroups, so the weights must be equal within "
                    "each (see G.subgroups). Train with n_subgroups=None for row weights."
                )

        def solve_grid(block: Array, grid: Grid) -> Solutions:
            scaled = block / block.mean(axis=1, keepdims=True)
            return self.solver(grid, problem.exact).solve(scaled, grid)

        return broadcast_solves(problem.exact, solve_grid, vectors, lams, etas)

    def solver(self, grid: Grid, exact: Solver | None) -> NetworkSolver:
        """The network as a `Solver`, with `exact` for the weights that its audit did not cover."""
        return NetworkSolver(self.network, self.task, self.problem, grid, self.audit.reach, exact)

    def audited_on(self, plan: Plan) -> Generator:
        """The same network, with an audit on another job's weights and grid."""
        self.problem.domain.positions(plan.grid)
        check = Check(self.problem, plan, Stream.AUDIT)
        return replace(self, audit=_audit(check, self.network, self.task, self.audit.steps))

    def train(
        self,
        max_steps: int | None = None,
        *,
        learning_rate: float | None = None,
        progress: bool | None = None,
    ) -> Generator:
        """Return a copy that has trained further, with a new audit. See `train`."""
        schedule = checked_schedule(learning_rate, max_steps, progress)
        return self._continued(schedule, Check(self.problem, self.problem.plan, Stream.AUDIT))

    def summary(self) -> Summary:
        """The training and the audit."""
        plan, domain = self.problem.plan, self.problem.domain
        facts = self.model.facts()
        if plan.n_resamples:
            facts["Weights"] = plan.sampler.scheme.name + ", nested" * plan.nested
        if plan.folds:
            facts["Folds"] = plan.folds.describe()
        for name, span in (("λ", domain.lam), ("η", domain.eta)):
            if not span.single:
                facts[f"Range of {name}"] = f"{span.low:g} to {span.high:g}"
        facts |= plan.facts() | self.facts()
        table = self.audit.se_ratio.rename_axis("term").to_frame()
        return Summary("Generator", facts, table)

    def facts(self) -> dict[str, str]:
        """What a summary says about the generator."""
        training = "needed no training" if self.audit.passed else "untrained"
        if self.audit.steps:
            training = f"{self.audit.steps:,} training steps"
        name = self.architecture
        if name == "anchored":
            name += f": {self.problem.stage(self.network.parameters)}"
        return {"Solver": f"generator ({name}, {training})", "Audit": str(self.audit)}

    def plot(self) -> Figure:
        """The training history."""
        from genboot.report.plots import plot_training

        return plot_training(self.history, self.problem.limits.error)

    def packed(self) -> Packed:
        plan = self.problem.plan
        description = {
            "fingerprint": self.model.fingerprint(),
            "architecture": self.architecture,
            "audit": self.audit.describe(),
            "reads_data": self.problem.reads_data,
            "demand": plan.describe(),
        }
        parameters = dict(self.network.parameters)
        for name, part in self.problem.derived(parameters).items():
            if (learned := parameters.pop(name) - part).any():
                parameters[name] = learned
        arrays = storage.under("network", parameters)
        arrays |= storage.under("demand", plan.arrays())
        return description, arrays | {"history": self.history.reset_index().to_numpy(float)}

    @classmethod
    def restored(
        cls, exact: ExactSolver, plan: Plan, description: dict[str, Any], arrays: dict[str, Array]
    ) -> Generator:
        """The inverse of `packed`. What depends on the data is worked out again from the model."""
        # In format 1, only subgroups of rows that each have their own loss had an expansion.
        problem = next(
            problem
            for problem in training_problems(exact, plan)
            if problem.reads_data == description.get("reads_data", not problem.by_rows)
        )
        parameters = storage.within("network", arrays)
        for name, part in problem.derived(parameters).items():
            parameters[name] = parameters.get(name, 0) + part
        network = Network(description["architecture"], parameters)
        steps = pd.Index(arrays["history"][:, 0].astype(int), name="step")
        history = pd.DataFrame(arrays["history"][:, 1:], steps, ["objective", "error"])
        # An audit of format 1 has no steps. Its network was the one with the least error.
        audit = Audit.restored(
            {"steps": int(history.error.fillna(np.inf).idxmin())} | description["audit"]
        )
        return cls(problem, Resident(problem.task), network, history, audit)

    def __repr__(self) -> str:
        return "<Generator: {Solver}; audit {Audit}>".format(**self.facts())


def _audit(check: Check, network: Network, task: Resident[Task], steps: int) -> Audit:
    audit = replace(check(network, task), steps=steps)
    if audit.reach is None:
        return audit
    expansion = check(Network("anchored", {}), task) if steps else audit
    return replace(audit, expansion_error=expansion.error)


def checked_schedule(
    learning_rate: float | None, max_steps: int | None, progress: bool | None
) -> Schedule:
    """Check an expert's settings."""
    if learning_rate is not None and not (isinstance(learning_rate, Real) and learning_rate > 0):
        raise GenbootError(f"learning_rate is {learning_rate!r}. Give a positive number.")
    if max_steps is not None:
        require_count("max_steps", max_steps, 1)
    return Schedule(learning_rate, max_steps, progress=progress)
