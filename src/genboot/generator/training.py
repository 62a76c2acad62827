"""Training: Adam on the expected weighted loss. Exact solves only say when to stop.

The learning rate runs in cycles of a warm-up and a cosine (Loshchilov and Hutter 2017), each three
times as long as the last. So a short one shows early whether a longer one is worth its cost.
"""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.generator.audit import Audit
from genboot.generator.checking import Check
from genboot.generator.networks import Network, forward
from genboot.generator.problem import Task, TrainingProblem
from genboot.report.progress import progress_bar
from genboot.solvers import split
from genboot.weights import Stream, random_stream
from genboot.xla import Resident, cast, compiled, settings

_POSITIONS_A_STEP = 4
_ROUND_WEIGHTS = 2**23
_WARM_UP = 0.05


@dataclass(frozen=True)
class Schedule:
    """What an expert may set.

    Attributes:
        always: Whether to train a network that already passes its audit.
        budget: The most that training may cost, where the exact solver is the alternative.
    """

    learning_rate: float | None = None
    max_steps: int | None = None
    always: bool = True
    progress: bool | None = None
    budget: float = np.inf
    width: int | None = None
    depth: int | None = None


def fit_network(
    problem: TrainingProblem, task: Resident[Task], network: Network, schedule: Schedule, done: int
) -> tuple[Network, int, pd.DataFrame]:
    """Train on from step `done`.

    Returns:
        The best network in validation, the steps that it took to reach, and the history.
    """
    anchored = network.architecture == "anchored"
    rate = schedule.learning_rate or (problem.learning_rate if anchored else 2e-2)
    length, goal = (problem.first_cycle, problem.goal) if anchored else (1000, 0.6)
    most = int(min(schedule.max_steps or 40 * length, schedule.budget / problem.step_cost()))
    check = Check(problem, problem.plan, Stream.VALIDATION)
    best, kept, audit = network, 0, check(network, task)
    history, between = {done: (np.nan, audit.error)}, max(50, length // 2)
    if anchored:
        rng = random_stream(problem.plan.sampler.seed, Stream.NETWORK, 0)
        parameters = problem.trainable(network.parameters, rng, schedule.width, schedule.depth)
        network = Network("anchored", cast(parameters, np.float32))
    optimiser = _Optimiser(problem, task, done)
    with progress_bar(most, "Training", schedule.progress) as advance:
        while (left := done + most - optimiser.step) > 0:
            length, before = left if left < 2 * length else length, audit
            phase = (np.arange(length) + 0.5) / length
            rates = rate * np.minimum(phase / _WARM_UP, 1) * (1 + np.cos(np.pi * phase)) / 2
            optimiser.restart(network)
            for part in split(range(length), between):
                objective, found = optimiser.run(rates[part]), check(optimiser.network, task)
                history[optimiser.step] = objective, found.error
                advance(len(part))
                if _rank(found) < _rank(audit):
                    best, kept, audit = optimiser.network, optimiser.step - done, found
                if kept and audit.share_of_limit <= goal:
                    break
            # Three times the steps seldom do more than halve the error.
            reachable = audit.share_of_limit * np.sqrt(length / max(left - length, 1)) ** 1.3 < 1
            hopeless = not reachable and not problem.reads_data and anchored
            if audit.share_of_limit <= goal or audit.error > 0.9 * before.error or hopeless:
                break
            network, length = optimiser.network if np.isfinite(found.error) else best, 3 * length
    table = pd.DataFrame.from_dict(history, "index", columns=["objective", "error"])
    return best, kept, table.rename_axis("step")


def _rank(audit: Audit) -> tuple[bool, float]:
    """Far from passing, the worst figure is too noisy to tell networks apart."""
    far = not audit.share_of_limit <= 1
    return far, np.nan_to_num(audit.error, nan=np.inf) if far else audit.share_of_limit


class _Optimiser:
    """Runs steps on fresh weights."""

    def __init__(self, problem: TrainingProblem, task: Resident[Task], step: int) -> None:
        self.problem, self.task, self.step = problem, task, step
        self.together = 10 if 10 * problem.batch * problem.n_inputs <= _ROUND_WEIGHTS else 1
        self.monitor = [part[0] for part in self._inputs(0, 1)]

    def restart(self, network: Network) -> None:
        with settings():
            state = jax.eval_shape(_adam().init, network)
        self.network = network
        self.state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), state)

    def run(self, rates: Array) -> float:
        """Take a step at each rate. Returns the objective on a fixed batch, less the full fit's."""
        for part in split(range(len(rates)), self.together):
            batches = zip(*self._inputs(self.step + 1, len(part)), rates[part], strict=True)
            for weights, positions, rate in batches:
                slopes = None if self.problem.reads_data else self._slopes(weights, positions)
                self.network, self.state = _descend.started(
                    self.network,
                    self.state,
                    self.task.tree,
                    weights,
                    positions,
                    slopes,
                    np.float32(rate),
                )
            self.step += len(part)
        self.network = jax.tree.map(np.asarray, self.network)
        weights, positions = self.monitor
        if self.problem.reads_data:
            return float(_gain(self.network, self.task.tree, weights, positions))
        delta = forward(self.network, self.task.tree, weights[0], positions[0])[0]
        here, origin = (self.problem.loss_gradients(at, weights[0])[0] for at in (delta, 0 * delta))
        return float(np.nanmean(np.append(here - origin, 0)))

    def _slopes(self, weights: Array, positions: Array) -> Array:
        """The loss's gradient at each output. Clipping keeps a wild one from swamping the rest."""
        delta = forward(self.network, self.task.tree, weights[0], positions[0])[0]
        with np.errstate(all="ignore"):
            slopes = self.problem.loss_gradients(delta, weights[0])[1]
            slopes = slopes / np.maximum(np.linalg.norm(slopes, axis=1, keepdims=True), 1)
        return np.nan_to_num(slopes).astype(np.float32)

    def _inputs(self, first: int, steps: int) -> tuple[Array, Array]:
        """Weights (steps, V, b, m), and a position (steps, V, 2) for each part of a batch."""
        problem, plan = self.problem, self.problem.plan
        rng = random_stream(plan.sampler.seed, Stream.NETWORK, first)
        count, start = steps * problem.batch, first * problem.batch
        weights = problem.inputs(plan, plan.training_weights(range(start, start + count), rng))
        parts = 1 if problem.domain.single else _POSITIONS_A_STEP
        slots = rng.permuted(np.tile(np.arange(parts)[:, None], (steps, 1, 2)), axis=1)
        # Overshooting puts extra weight on the ends, where errors are largest.
        positions = np.clip(2.2 * (slots + rng.random(slots.shape)) / parts - 1.1, -1, 1)
        positions *= [not problem.domain.lam.single, not problem.domain.eta.single]
        weights = weights.reshape(steps, parts, -1, problem.n_inputs)
        return weights.astype(np.float32, copy=False), positions.astype(np.float32)


def _adam() -> Any:
    import optax  # slow to import, and large data often need no training

    adam = optax.scale_by_adam(b2=0.99)
    return optax.chain(optax.zero_nans(), optax.clip_by_global_norm(10.0), adam)


def _over_parts(function: Any, weights: Any, positions: Any) -> Any:
    if len(positions) == 1:
        return function(weights[0], positions[0]).mean()
    return jax.vmap(function)(weights, positions).mean()


@compiled
def _descend(
    network: Network, state: Any, task: Task, weights: Any, positions: Any, slopes: Any, rate: Any
) -> Any:
    """One step. Given the loss's `slopes` at the outputs, the chain rule needs no data."""

    def mean_objective(at: Network) -> Any:
        def objective(part: Any, position: Any) -> Any:
            delta, loaded = at(task, part, position)
            return task.objective(delta, loaded) if slopes is None else (delta * slopes).sum(axis=1)

        return _over_parts(objective, weights, positions)

    updates, state = _adam().update(jax.grad(mean_objective)(network), state)
    return jax.tree.map(lambda value, up: value - rate * up, network, updates), state


@compiled
def _gain(network: Network, task: Task, weights: Any, positions: Any) -> Any:
    def objective(part: Any, position: Any) -> Any:
        delta, loaded = network(task, part, position)
        return task.objective(delta, loaded) - task.objective(0 * delta, loaded)

    return _over_parts(objective, weights, positions)
