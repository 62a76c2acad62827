"""Training: Adam on the expected weighted loss. Exact solves only say when to stop."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.generator.checking import Check
from genboot.generator.networks import Network
from genboot.generator.problem import Task, TrainingProblem
from genboot.report.progress import progress_bar
from genboot.weights import Stream, random_stream
from genboot.xla import Resident, compiled, settings

_POSITIONS_A_STEP = 4
_ROUND_WEIGHTS = 2**23
_PATIENCE = 2  # rounds without a gain, before the learning rate is cut
_CUTS = 3


@dataclass(frozen=True)
class Schedule:
    """What an expert may set, and whether to train a network that is already accurate."""

    learning_rate: float | None = None
    max_steps: int | None = None
    always: bool = True
    progress: bool | None = None


def fit_network(
    problem: TrainingProblem,
    task: Resident[Task],
    network: Network,
    schedule: Schedule,
    done: int = 0,
) -> tuple[Network, pd.DataFrame]:
    """Train on from step `done`. Returns the best network in validation, and the history."""
    anchored = network.architecture == "anchored"
    rate = schedule.learning_rate or (problem.learning_rate if anchored else 1e-3)
    max_steps = schedule.max_steps or (2_000 if anchored else 20_000)
    check = Check(problem, problem.plan, Stream.VALIDATION)
    audit = check(network, task)
    best, lowest, history = network, audit.share_of_limit, {done: (np.nan, audit.error)}
    if schedule.always or lowest > problem.goal:
        rounds = _Rounds(problem, task, network, done)
        length = min(max_steps, 50 if anchored else 500)
        record, stale, cuts = audit.error, 0, 0
        with progress_bar(max_steps, "Training", schedule.progress) as advance:
            while rounds.step - done < max_steps and cuts <= _CUTS:
                before = rounds.step
                objective = rounds.run(min(length, done + max_steps - before), rate)
                audit = check(rounds.network, task)
                history[rounds.step] = (objective, audit.error)
                advance(rounds.step - before)
                # Far from passing, a plain network's worst figure can favour its untrained self.
                far = not anchored and lowest > 1 and np.isfinite(audit.error)
                if far or audit.share_of_limit < lowest:
                    best, lowest = rounds.network, audit.share_of_limit
                if lowest <= problem.goal:
                    break
                stale = 0 if audit.error < 0.97 * record else stale + 1
                record = min(record, audit.error)
                if stale == _PATIENCE or not np.isfinite(audit.error):
                    rounds.restart(best if not np.isfinite(audit.error) else rounds.network)
                    rate, stale, cuts = rate / 3, 0, cuts + 1
    table = pd.DataFrame.from_dict(history, "index", columns=["objective", "error"])
    return best, table.rename_axis("step")


class _Rounds:
    """Runs optimiser steps, several to a compiled call, on fresh weights."""

    def __init__(
        self, problem: TrainingProblem, task: Resident[Task], network: Network, step: int
    ) -> None:
        self.problem, self.task, self.step = problem, task, step
        self.together = 10 if 10 * problem.batch * problem.n_inputs <= _ROUND_WEIGHTS else 1
        self.monitor = [part[0] for part in self._inputs(0, 1)]
        self.restart(network)

    def restart(self, network: Network) -> None:
        with settings():
            state = jax.eval_shape(_optimiser().init, network)
        self.network = network
        self.state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), state)

    def run(self, steps: int, rate: float) -> float:
        """Take `steps`, and return the objective on a fixed batch, less the full fit's."""
        end = self.step + steps
        while self.step < end:
            count = self.together if end - self.step >= self.together else 1
            inputs = self._inputs(self.step + 1, count)
            self.network, self.state, objective = _descend(
                self.network, self.state, self.task.tree, inputs, self.monitor, np.float32(rate)
            )
            self.step += count
        return float(objective)

    def _inputs(self, first: int, steps: int) -> tuple[Array, Array]:
        """Weights (steps, V, b, m), and a position (steps, V) for each part of a batch."""
        problem, plan = self.problem, self.problem.plan
        rng = random_stream(plan.sampler.seed, Stream.NETWORK, first)
        count = steps * problem.batch
        start = first * problem.batch
        kinds = plan.weights(Stream.TRAINING, range(start, start + count))
        weights = np.vstack(list(kinds.values()))
        weights = problem.inputs(plan, weights[rng.permutation(len(weights))[:count]])
        if problem.domain.single:
            positions = np.zeros((steps, 1))
        else:  # overshooting puts extra weight on the ends, where errors are largest
            slots = np.arange(_POSITIONS_A_STEP) + rng.random((steps, _POSITIONS_A_STEP))
            positions = np.clip(2.2 * slots / _POSITIONS_A_STEP - 1.1, -1, 1)
        weights = weights.reshape(*positions.shape, -1, problem.n_inputs)
        return weights.astype(np.float32, copy=False), positions.astype(np.float32)


def _optimiser() -> Any:
    import optax  # slow to import, and large data often needs no training

    return optax.chain(optax.zero_nans(), optax.clip_by_global_norm(10.0), optax.scale_by_adam())


@compiled
def _descend(network: Network, state: Any, task: Task, inputs: Any, monitor: Any, rate: Any) -> Any:
    def mean_objective(at: Network, batch: Any, relative: bool = False) -> Any:
        def objective(weights: Any, position: Any) -> Any:
            delta, loaded = at(task, weights, position)
            baseline = task.objective(0 * delta, loaded) if relative else 0
            return (task.objective(delta, loaded) - baseline).mean()

        if len(batch[1]) == 1:
            return objective(batch[0][0], batch[1][0])
        return jax.vmap(objective)(*batch).mean()

    def step(carry: Any, batch: Any) -> Any:
        at, moments = carry
        updates, moments = _optimiser().update(jax.grad(mean_objective)(at, batch), moments)
        return (jax.tree.map(lambda value, up: value - rate * up, at, updates), moments), None

    network, state = jax.lax.scan(step, (network, state), inputs)[0]
    return network, state, mean_objective(network, monitor, relative=True)
