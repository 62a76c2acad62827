"""A trained generator."""

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from genboot import storage
from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.generator.audit import Audit
from genboot.generator.checking import Check
from genboot.generator.choose import training_problem
from genboot.generator.networks import Network, NetworkSolver
from genboot.generator.problem import Task, TrainingProblem
from genboot.generator.training import Schedule, fit_network
from genboot.limits import require_count
from genboot.model.model import Model
from genboot.report.summary import Summary
from genboot.result import Packed, Result
from genboot.solvers import ExactSolver
from genboot.solvers.solve import broadcast_solves
from genboot.weights import Grid, Plan, Stream, random_stream
from genboot.xla import Resident, in_background

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
        cls, problem: TrainingProblem, architecture: str, schedule: Schedule
    ) -> "Generator":
        """Train a new network, and audit it."""
        rng = random_stream(problem.plan.sampler.seed, Stream.NETWORK)
        network = Network.initial(architecture, problem, rng)

        def prepare() -> Resident[Task]:
            task, grid = Resident(problem.task), problem.plan.grid.taken(0)
            NetworkSolver(network, task, problem, grid).solve(np.ones((1, problem.n_inputs)), grid)
            return task

        # Compiling takes one core, so the network's is done beside the exact solver's.
        problem.exact.fit(problem.plan.grid[0])
        prepared = in_background(prepare)
        audit = Check(problem, problem.plan, Stream.AUDIT)
        trained, history = fit_network(problem, prepared.result(), network, schedule)
        return cls(problem, prepared.result(), trained, history, audit(trained, prepared.result()))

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
        """Training steps taken. 0 means that it was accurate enough without any."""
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
            by_group = vectors[..., self._first_rows]
            if not np.allclose(by_group[..., labels], vectors, rtol=1e-6, atol=0):
                raise GenbootError(
                    "This generator was trained on subgroups, so the weights must be equal within "
                    "each (see G.subgroups). Train with n_subgroups=None for row weights."
                )
            vectors = by_group if problem.takes_groups else vectors

        def solve_grid(block: Array, grid: Grid) -> Array:
            return self.solver(grid).answers(block / block.mean(axis=1, keepdims=True), 1)[0]

        return broadcast_solves(solve_grid, vectors, lams, etas, len(self.model.terms))

    def solver(self, grid: Grid) -> NetworkSolver:
        """The network behind the interface that it shares with the exact solvers."""
        return NetworkSolver(self.network, self.task, self.problem, grid)

    def audited_on(self, plan: Plan) -> "Generator":
        """The same network, with an audit on another job's weights and grid."""
        self.problem.domain.positions(plan.grid)
        check = Check(self.problem, plan, Stream.AUDIT)
        return replace(self, audit=check(self.network, self.task))

    def train(
        self,
        max_steps: int | None = None,
        *,
        learning_rate: float | None = None,
        progress: bool | None = None,
    ) -> "Generator":
        """Return a copy that has trained further, with a new audit. See `train`."""
        schedule = checked_schedule(learning_rate, max_steps, progress)
        network, more = fit_network(self.problem, self.task, self.network, schedule, self.steps)
        history = pd.concat([self.history, more.iloc[1:]])
        return replace(self, network=network, history=history).audited_on(self.problem.plan)

    def summary(self) -> Summary:
        """The training and the audit."""
        plan, domain = self.problem.plan, self.problem.domain
        facts = self.model.facts()
        facts["Weights"] = plan.sampler.scheme.name + ", nested" * plan.nested
        if not plan.n_resamples:
            del facts["Weights"]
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
        training = f"{self.steps:,} training steps" if self.steps else "needed no training"
        return {"Solver": f"generator ({self.architecture}, {training})", "Audit": str(self.audit)}

    def plot(self) -> "Figure":
        """The training history."""
        from genboot.report.plots import plot_training

        return plot_training(self.history, self.problem.limits.error)

    def packed(self) -> Packed:
        plan = self.problem.plan
        description = {
            "fingerprint": self.model.fingerprint(),
            "architecture": self.architecture,
            "audit": self.audit.describe(),
            "demand": plan.describe(),
        }
        arrays = storage.under("network", self.network.parameters)
        arrays |= storage.under("demand", plan.arrays())
        return description, arrays | {"history": self.history.reset_index().to_numpy(float)}

    @classmethod
    def restored(
        cls, exact: ExactSolver, plan: Plan, description: dict[str, Any], arrays: dict[str, Array]
    ) -> "Generator":
        """The inverse of `packed`. What depends on the data is worked out again from the model."""
        problem = training_problem(exact, plan)
        network = Network(description["architecture"], storage.within("network", arrays))
        steps = pd.Index(arrays["history"][:, 0].astype(int), name="step")
        history = pd.DataFrame(arrays["history"][:, 1:], steps, ["objective", "error"])
        audit = Audit.restored(description["audit"])
        return cls(problem, Resident(problem.task), network, history, audit)

    def __repr__(self) -> str:
        return "<Generator: {Solver}; audit {Audit}>".format(**self.facts())

    @cached_property
    def _first_rows(self) -> Array:
        return np.unique(np.asarray(self.subgroups), return_index=True)[1]


def checked_schedule(
    learning_rate: float | None, max_steps: int | None, progress: bool | None
) -> Schedule:
    """Check an expert's settings."""
    if learning_rate is not None and not (isinstance(learning_rate, Real) and learning_rate > 0):
        raise GenbootError(f"learning_rate is {learning_rate!r}. Give a positive number.")
    if max_steps is not None:
        require_count("max_steps", max_steps, 1)
    return Schedule(learning_rate, max_steps, progress=progress)
