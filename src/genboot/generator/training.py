"""Training: Adam on the expected weighted loss. Exact solves only say when to stop.

The learning rate runs in cycles of a warm-up and a cosine (Loshchilov and Hutter 2017), each three
times as long as the last. So a short one shows early whether a longer one is worth its cost.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax.flatten_util import ravel_pytree

from genboot.arrays import Array
from genboot.generator.audit import Audit
from genboot.generator.checking import Check
from genboot.generator.networks import Network, forward
from genboot.generator.problem import Task, TrainingProblem
from genboot.report.progress import progress_bar
from genboot.solvers import split
from genboot.weights import Stream, random_stream
from genboot.xla import Resident, cast, compiled, in_background, in_blocks, settings, widened

_POSITIONS_A_STEP = 4
_ROUND_WEIGHTS = 2**23
_WARM_UP = 0.05
_KEPT_ROUNDS = 8
# The learning rate, the first cycle's steps, and the most steps.
_PLAIN = {"wm-mlp": (2e-2, 500, 6500), "mlp": (5e-2, 6000, 6000)}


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
    problem: TrainingProblem,
    task: Resident[Task],
    network: Network,
    schedule: Schedule,
    done: int,
    passes: Callable[[Network], bool],
) -> tuple[Network, int, pd.DataFrame]:
    """Train on from step `done`, until the network is well inside its limits or stops gaining.

    Returns:
        The best network in validation, the steps that it took to reach, and the history.
    """
    anchored = network.architecture == "anchored"
    own = problem.learning_rate, problem.first_cycle, max(2000, 13 * problem.first_cycle)
    rate, length, most = _PLAIN.get(network.architecture, own)
    rate, goal = schedule.learning_rate or rate, problem.goal if anchored else 0.6
    rate /= 5 if done and not schedule.learning_rate else 1  # or it would undo what was learned
    most = int(min(schedule.max_steps or most, schedule.budget / problem.step_cost()))
    check = Check(problem, problem.plan, Stream.VALIDATION)
    best, kept, audit = network, 0, check(network, task)
    history, between = {done: (np.nan, audit.error)}, int(np.clip(length // 2, 50, 1000))
    if anchored:
        rng = random_stream(problem.plan.sampler.seed, Stream.NETWORK, 0)
        parameters = problem.trainable(network.parameters, rng, schedule.width, schedule.depth)
        network = Network("anchored", cast(parameters, np.float32))
    # A few far draws decide whether this network passes, so each cycle ends with the audit itself.
    audited = not problem.reads_data
    optimiser = _Optimiser(problem, task, done, anchored)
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
                # Until it passes, a plain network's figures can favour its untrained self.
                plain = not anchored and audit.share_of_limit > 1
                if _rank(found) < _rank(audit) or (plain and np.isfinite(found.error)):
                    best, kept, audit = optimiser.network, optimiser.step - done, found
                if kept and audit.share_of_limit <= goal and not audited:
                    break
            finished = audit.share_of_limit <= goal
            if audited:  # the error falls no faster than the square root of the steps
                hopeless = anchored and audit.share_of_limit > 2 * np.sqrt((left - length) / length)
                finished = hopeless or (audit.share_of_limit < 1.5 and passes(best))
            if finished or audit.error > 0.9 * before.error:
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

    def __init__(
        self, problem: TrainingProblem, task: Resident[Task], step: int, anchored: bool
    ) -> None:
        self.problem, self.task, self.step, self.anchored = problem, task, step, anchored
        self.together = 10 if 10 * problem.batch * problem.n_inputs <= _ROUND_WEIGHTS else 1
        self.round_size = int(
            np.clip(_ROUND_WEIGHTS // (10 * problem.n_inputs), 32, 4 * problem.batch)
        )
        self.monitor = [part[0] for part in self._inputs(0, 1)[:2]]
        self.kept: list[tuple[Array, Array]] = []

    def restart(self, network: Network) -> None:
        size = sum(leaf.size for leaf in jax.tree.leaves(network))
        with settings():
            state = jax.eval_shape(_adam().init, np.empty(size, np.float32))
        self.network = network
        self.state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), state)

    def run(self, rates: Array) -> float:
        """Take a step at each rate. Returns the objective on a fixed batch, less the full fit's."""
        inputs = self._inputs if self.problem.reads_data else self._linearised
        together = self.together if self.problem.reads_data else 10
        batches = inputs(self.step + 1, together)
        for part in split(range(len(rates)), together):
            own = widened(rates[part], together).astype(np.float32)  # a rate of 0 changes nothing
            stepped = in_background(
                _descend, self.network, self.state, self.task.tree, *batches, own
            )
            self.step += len(part)
            if part.stop < len(rates):  # the other core prepares the next ones meanwhile
                batches = inputs(self.step + 1, together)
            self.network, self.state = stepped.result()
        weights, positions = self.monitor
        if self.problem.reads_data:
            return float(_gain(self.network, self.task.tree, weights, positions))
        delta = self._outputs(weights[0])
        here, origin = (self._loss_gradients(at, weights[0])[0] for at in (delta, 0 * delta))
        return float(np.nanmean(np.append(here - origin, 0)))

    def _outputs(self, weights: Array) -> Array:
        """The network's δ. Blocks of one size here and below save compiling for a second."""
        fixed, origin = (self.network, self.task.tree), np.zeros(2, np.float32)
        return in_blocks(lambda block: forward(*fixed, block, origin), self.round_size, weights)[0]

    def _loss_gradients(self, delta: Array, weights: Array) -> tuple[Array, Array]:
        size = min(self.problem.batch, self.round_size)
        return in_blocks(self.problem.loss_gradients, size, delta, weights)

    def _linearised(self, first: int, steps: int) -> tuple[Array, Array, Array]:
        """Batches for a task that does not read the data, with the targets `δ − ∇loss(δ)`.

        Half the squared distance from its target has the loss's gradient at δ, and about its
        curvature. So one costly gradient, at the network's own output, can serve several steps.
        """
        problem, origin = self.problem, np.zeros((steps, 1, 2), np.float32)
        size = self.round_size
        rng = random_stream(problem.plan.sampler.seed, Stream.NETWORK, first)
        weights = problem.plan.training_weights(range(first * size, (first + 1) * size), rng)
        weights = weights.astype(np.float32, copy=False)
        delta = self._outputs(weights)
        with np.errstate(all="ignore"):  # clipping keeps a wild output from swamping the rest
            slopes = self._loss_gradients(delta, weights)[1]
            slopes = slopes / np.maximum(
                np.linalg.norm(slopes, axis=1, keepdims=True) / len(delta.T) ** 0.5, 1
            )
        targets = np.where(np.isfinite(slopes), delta - slopes, np.nan_to_num(delta) / 2)
        self.kept = [(weights, targets.astype(np.float32)), *self.kept[: _KEPT_ROUNDS - 1]]
        weights, targets = map(np.vstack, zip(*self.kept, strict=True))
        chosen = rng.integers(len(weights), size=(steps, 1, size))
        return weights[chosen], origin, targets[chosen]

    def _inputs(self, first: int, steps: int) -> tuple[Array, Array, None]:
        """Weights (steps, V, b, m), a position (steps, V, 2) for each part, and no targets."""
        problem, plan = self.problem, self.problem.plan
        rng = random_stream(plan.sampler.seed, Stream.NETWORK, first)
        count, start = steps * problem.batch, first * problem.batch
        if plan.folds and not (self.anchored or plan.n_resamples or plan.inner_folds):
            # As in the authors' experiment, a plain network learns just the folds that it is for.
            chosen = rng.integers(len(plan.folds), size=count)
            weights = plan.folds.unit_training(plan.sampler.units, chosen)
        else:
            weights = plan.training_weights(range(start, start + count), rng)
        weights = problem.inputs(plan, weights)
        parts = 1 if problem.domain.single else _POSITIONS_A_STEP * (1 if self.anchored else 4)
        slots = rng.permuted(np.tile(np.arange(parts)[:, None], (steps, 1, 2)), axis=1)
        # Overshooting puts extra weight on the ends, where errors are largest.
        positions = np.clip(2.2 * (slots + rng.random(slots.shape)) / parts - 1.1, -1, 1)
        positions *= [not problem.domain.lam.single, not problem.domain.eta.single]
        weights = weights.reshape(steps, parts, -1, problem.n_inputs)
        return weights.astype(np.float32, copy=False), positions.astype(np.float32), None


def _adam() -> Any:
    import optax  # slow to import, and large data often need no training

    adam = optax.scale_by_adam(b2=0.99)
    return optax.chain(optax.zero_nans(), optax.clip_by_global_norm(10.0), adam)


def _mean_over_parts(function: Any, *batch: Any) -> Any:
    if len(batch[0]) == 1:
        return function(*jax.tree.map(lambda part: part[0], batch)).mean()
    return jax.vmap(function)(*batch).mean()


@compiled
def _descend(network: Network, state: Any, task: Task, *inputs: Any) -> Any:
    """A step for each of the stacked weights, positions, targets and rates."""

    flat, unflatten = ravel_pytree(network)  # Adam on one vector compiles several times sooner

    def mean_objective(at: Any, *batch: Any) -> Any:
        def objective(weights: Any, position: Any, targets: Any) -> Any:
            delta, loaded = unflatten(at)(task, weights, position)
            if network.architecture != "anchored" and hasattr(task, "proximal_step"):
                # Its zeros are never exact, and the penalty's slope there would drown the loss's.
                targets = jax.lax.stop_gradient(task.proximal_step(delta, loaded))
            if targets is None:
                return task.objective(delta, loaded)
            return jax.numpy.sqrt(((delta - targets) ** 2).sum(axis=1) + 1)  # linear in the tails

        return _mean_over_parts(objective, *batch)

    def step(carry: Any, inputs: Any) -> Any:
        (at, moments), (*batch, rate) = carry, inputs
        updates, moments = _adam().update(jax.grad(mean_objective)(at, *batch), moments)
        return (at - rate * updates, moments), None

    flat, state = jax.lax.scan(step, (flat, state), inputs)[0]
    return unflatten(flat), state


@compiled
def _gain(network: Network, task: Task, weights: Any, positions: Any) -> Any:
    def objective(part: Any, position: Any) -> Any:
        delta, loaded = network(task, part, position)
        return task.objective(delta, loaded) - task.objective(0 * delta, loaded)

    return _mean_over_parts(objective, weights, positions)
