"""The three architectures, and the solver that runs a trained one."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from genboot.arrays import Array
from genboot.generator.problem import Task, TrainingProblem
from genboot.limits import require_room
from genboot.solvers import Solutions, block_size
from genboot.weights import Grid
from genboot.xla import Resident, cast, compiled, in_blocks, pytree

ARCHITECTURES = ("anchored", "wm-mlp", "mlp")
_WIDTH = 256
_DEPTH = 3


@pytree("architecture")
@dataclass(frozen=True)
class Network:
    """An architecture with its parameters."""

    architecture: str
    parameters: dict[str, Any]

    @classmethod
    def initial(
        cls, architecture: str, problem: TrainingProblem, rng: np.random.Generator
    ) -> "Network":
        """Before training. Every last layer is zero, so a plain network starts at the full fit."""
        if architecture == "anchored":
            return cls(architecture, cast(problem.initial(rng), np.float32))
        m, p = problem.n_inputs, len(problem.model.terms)
        require_room("Training this network", m, 8 * _WIDTH, "Use n_subgroups.")
        parameters = {
            "input": rng.normal(0, m**-0.5, (m, _WIDTH)),
            "position": rng.normal(0, 1, _WIDTH),
            "hidden": rng.normal(0, _WIDTH**-0.5, (_DEPTH - 1, _WIDTH, _WIDTH)),
            "bias": np.zeros((_DEPTH, _WIDTH)),
            "output": np.zeros((_WIDTH, p)),
            "output_bias": np.zeros(p),
        }
        if architecture == "wm-mlp":
            parameters |= {"gate": np.zeros((_WIDTH, m)), "gated_output": np.zeros((m, p))}
        return cls(architecture, cast(parameters, np.float32))

    def __call__(self, task: Task, weights: Any, position: Any) -> tuple[Any, Any]:
        """δ (B, p) for weights (B, m), and what the task loaded on the way."""
        weights = weights / jnp.maximum(weights.mean(axis=1, keepdims=True), 1e-30)
        loaded, layers = task.load(weights, position), self.parameters
        if self.architecture == "anchored":
            return task.anchored(layers, loaded), loaded
        first = (weights - 1) @ layers["input"] + position * layers["position"]
        hidden = jax.nn.relu(first + layers["bias"][0])
        for matrix, bias in zip(layers["hidden"], layers["bias"][1:], strict=True):
            hidden += jax.nn.relu(hidden @ matrix + bias)
        delta = hidden @ layers["output"] + layers["output_bias"]
        if self.architecture == "wm-mlp":  # Σ_i w_i h_i(w), which has the shape of a Newton step
            gates = 1 + hidden @ layers["gate"] / _WIDTH**0.5
            delta += ((weights - 1) * gates) @ layers["gated_output"]
        return delta, loaded


@compiled
def _forward(network: Network, task: Task, weights: Any, position: Any) -> Any:
    delta, loaded = network(task, weights, position)
    return delta, task.first_order(loaded)


class NetworkSolver:
    """A `Solver` over a fixed grid. Its weights are what the problem's task reads."""

    def __init__(
        self, network: Network, task: Resident[Task], problem: TrainingProblem, grid: Grid
    ) -> None:
        self.network, self.task = Resident(network), task
        self.positions = problem.domain.positions(grid).astype(np.float32)
        self.frames = [problem.frame(point) for point in grid]

    def solve(self, weights: Array, grid: Grid, start: Array | None = None) -> Solutions:
        return Solutions.solved(self.answers(weights, 1)[0])

    def answers(self, weights: Array, count: int = 2) -> list[Array]:
        """The fits (B, K, p) of the network and then, if `count` is 2, of the first-order map."""
        weights = weights.astype(np.float32, copy=False)
        shape = len(weights), len(self.frames), len(self.frames[0][0])
        fits = [np.empty(shape) for _ in range(count)]
        for k, (centre, basis) in enumerate(self.frames):
            deltas = in_blocks(
                lambda block, k=k: _forward(
                    self.network.tree, self.task.tree, block, self.positions[k]
                ),
                min(256, block_size(weights.shape[1])),
                weights,
            )
            for array, delta in zip(fits, deltas, strict=False):
                array[:, k] = centre + (delta * basis if basis.ndim == 1 else delta @ basis.T)
        return fits
