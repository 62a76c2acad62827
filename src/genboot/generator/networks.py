"""A network of any architecture, and the solver that runs one."""

from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from genboot.arrays import Array
from genboot.generator import plain
from genboot.generator.problem import Task, TrainingProblem
from genboot.limits import require_room
from genboot.solvers import Solutions, Solver, Status, block_size
from genboot.weights import Grid, Stream
from genboot.xla import Resident, cast, compiled, device_batch, in_blocks, pytree

ARCHITECTURES = ("anchored", "wm-mlp", "mlp")


@pytree("architecture")
@dataclass(frozen=True)
class Network:
    """An architecture with its parameters."""

    architecture: str
    parameters: dict[str, Any]

    @classmethod
    def initial(
        cls,
        architecture: str,
        problem: TrainingProblem,
        rng: np.random.Generator,
        width: int | None = None,
        depth: int | None = None,
    ) -> Network:
        """Before training."""
        if architecture == "anchored":
            parameters = problem.initial(rng)
            if problem.reads_data:  # it is whole from the start, so its size counts untrained too
                parameters = problem.trainable(parameters, rng, width, depth)
            return cls(architecture, cast(parameters, np.float32))
        m, p = problem.n_inputs, len(problem.model.terms)
        require_room("Training this network", m, 8 * (width or 128), "Use n_subgroups.")
        weights = np.vstack(list(problem.plan.weights(Stream.TRAINING, range(16)).values()))
        sizes = m, p, float(np.std(weights / weights.mean(axis=1, keepdims=True))), width, depth
        if architecture == "mlp":
            return cls(architecture, cast(plain.initial_mlp(rng, *sizes), np.float32))
        parameters = plain.initial_wm_mlp(rng, problem.unit_factors(), *sizes)
        return cls(architecture, cast(parameters, np.float32))

    def __call__(self, task: Task, weights: Any, position: Any) -> tuple[Any, Any]:
        """δ (B, p) for weights (B, m), and what the task loaded on the way."""
        given, weights = weights, weights / jnp.maximum(weights.mean(axis=1, keepdims=True), 1e-30)
        loaded = task.load(given if getattr(task, "scales_weights", False) else weights, position)
        if self.architecture == "anchored":
            return task.anchored(self.parameters, loaded), loaded
        return plain.forward(self.parameters, weights, position), loaded


@compiled
def forward(network: Network, task: Task, weights: Any, position: Any) -> Any:
    """δ by the network, and by the first-order map."""
    delta, loaded = network(task, weights, position)
    return delta, task.first_order(loaded)


class NetworkSolver:
    """A `Solver` over a fixed grid. It takes a weight for each row, or for each of its own units.

    Args:
        reach: The largest `distances` that its audit covered. Beyond them, `exact` solves or, if
            there is none, the draw is marked as unconverged.
    """

    def __init__(
        self,
        network: Network,
        task: Resident[Task],
        problem: TrainingProblem,
        grid: Grid,
        reach: list[float] | None = None,
        exact: Solver | None = None,
    ) -> None:
        self.network, self.task, self.reach, self.exact = Resident(network), task, reach, exact
        self.positions = problem.domain.positions(grid).astype(np.float32)
        self.frames = [problem.frame(point) for point in grid]
        self.units, self.n_scales = problem.units, problem.model.family.n_scales
        self.n_bounded, self.first_rows = problem.model.family.n_bounded, None
        if self.units is not None and self.units.of_row is not None:
            self.first_rows = self.units.first_rows

    def solve(self, weights: Array, grid: Grid, start: Array | None = None) -> Solutions:
        fits, _, distances = self.answers(weights, first_order=False)
        if self.units is None or (self.exact is None and self.reach is None):
            return Solutions.solved(fits)
        outside: Array = ~np.asarray((distances <= (self.reach or np.inf)).all(axis=1))
        by_row = weights.shape[1] != self.units.count or self.first_rows is None
        if by_row and self.first_rows is not None:  # it knows no weights that vary within a unit
            outside |= ~np.isclose(self.units.expand(weights[:, self.first_rows]), weights).all(1)
        if not outside.any():
            return Solutions.solved(fits)
        if self.exact is None:
            status = np.where(outside[:, None], Status.UNCONVERGED, Status.SOLVED).astype(np.int8)
            return replace(Solutions.solved(fits), status=status)
        rows = weights[outside] if by_row else self.units.expand(weights[outside])
        return Solutions.solved(fits).replaced(outside, self.exact.solve(rows, grid))

    def answers(self, weights: Array, first_order: bool = True) -> tuple[Array, Array, Array]:
        """The network's fits (B, K, p), the first-order map's, and two distances (B, 2).

        Those are the first-order map's from the full fit, and the network's from that map.
        """
        if self.first_rows is not None and weights.shape[1] != len(self.first_rows):
            weights = weights[:, self.first_rows]
        weights = weights.astype(np.float32, copy=False)
        fits = np.empty((1 + first_order, len(weights), len(self.frames), len(self.frames[0][0])))
        size = device_batch(min(256, block_size(weights.shape[1])), weights.shape[1])
        if len(weights) > 4096:  # most of a small block's time is Python's
            size = max(size, block_size(weights.shape[1]))
        elif len(weights) <= 16 <= len(self.frames):  # folds along a path would be mostly padding
            size = 16
        for k, (centre, basis) in enumerate(self.frames):
            delta, linear = in_blocks(
                lambda block, k=k: forward(
                    self.network.tree, self.task.tree, block, self.positions[k]
                ),
                size,
                weights,
            )
            for array, own in zip(fits, (delta, linear), strict=False):
                array[:, k] = centre + own @ basis.T
        scales = fits[..., fits.shape[-1] - self.n_scales :]
        np.abs(scales, out=scales)
        bounded = fits[..., fits.shape[-1] - self.n_bounded :]
        np.maximum(bounded, 0, out=bounded)
        with np.errstate(all="ignore"):
            return fits[0], fits[-1], np.linalg.norm([linear, delta - linear], axis=2).T
