"""The default generator for a smooth objective, whose draws never touch the data.

Its first stage needs no training: each unit's loss is expanded to second order about the full fit,
and the third-order term is pooled. Its second stage adds weight-multiplicative blocks (Shin, Wang
and Liu 2024), which learn what the expansion leaves from the expected weighted loss.
"""

from dataclasses import dataclass
from functools import cached_property
from threading import Lock
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from genboot.arrays import Array
from genboot.generator import unit_derivatives
from genboot.generator.problem import TrainingProblem
from genboot.generator.steps import take_steps
from genboot.solvers import ExactSolver, generic_vectors
from genboot.solvers.smooth.derivatives import Derivatives
from genboot.solvers.smooth.solver import SmoothSolver
from genboot.weights import Plan, Point, Units
from genboot.xla import cast, pytree

_ONE_AT_A_TIME = Lock()
_MAX_CURVATURE_ENTRIES = 2**25
_SUMS, _PRODUCTS, _FEATURES, _BLOCKS = 48, 96, 48, 4
_PROBES = 128
_LAYER = ("inner", "bias", "left", "left_bias", "right", "right_bias", "output")


@pytree("n_iterations")
@dataclass(frozen=True)
class ExpansionTask:
    """Scores (U, p) and Hessians (U, p²) by unit, and the pooled third derivative (p, p²)."""

    scores: Any
    hessians: Any
    third: Any
    n_iterations: int

    def load(self, weights: Any, position: Any) -> Any:
        p = len(self.third)
        return weights, weights @ self.scores, (weights @ self.hessians).reshape(-1, p, p)

    def objective(self, delta: Any, loaded: Any) -> Any:
        """The expansion's own. Training uses the model's, through `loss_gradients`."""
        _, score, hessian = loaded
        return ((score + self._curved(delta, hessian / 2, 1 / 6)) * delta).sum(axis=1)

    def first_order(self, loaded: Any) -> Any:
        return -loaded[1]

    def anchored(self, parameters: Any, loaded: Any) -> Any:
        weights, first, hessian = loaded

        def score(delta: Any) -> Any:
            return first + self._curved(delta, hessian, 1 / 2)

        if "features" in parameters:  # format 1 took learned steps on the expansion
            return take_steps(parameters, score, first, 0.0)
        delta = _secant_steps(score, first, self.n_iterations)
        if not parameters:
            return delta
        # Where the expansion has no minimum nearby, the blocks set out from the first-order map.
        gap = jnp.nan_to_num(delta + first, posinf=0, neginf=0).clip(-1e3, 1e3)
        excess = (gap**2).sum(1, keepdims=True) / (1 + (first**2).sum(1, keepdims=True))
        delta = gap / jnp.sqrt(1 + (2 * excess) ** 2) * parameters["trust"] - first
        sums = (weights - 1) @ jax.lax.stop_gradient(parameters["sums"])

        def block(delta: Any, layer: Any) -> Any:
            features = jnp.tanh(
                delta @ layer["inner"] / (2 * len(self.third) ** 0.5) + layer["bias"]
            )
            left = sums @ layer["left"] / 3 + layer["left_bias"]
            right = features @ layer["right"] / features.shape[1] ** 0.5 + layer["right_bias"]
            return delta + (left * right) @ layer["output"] / left.shape[1], None

        layers = {name: parameters[name] for name in _LAYER}
        return jax.lax.scan(block, delta, layers)[0]

    def _curved(self, delta: Any, hessian: Any, share: float) -> Any:
        """`(H + share · T δ) δ`."""
        return (
            (hessian + share * (delta @ self.third).reshape(hessian.shape)) * delta[:, None]
        ).sum(2)


def _secant_steps(score: Any, first: Any, count: int) -> Any:
    """Barzilai and Borwein's (1988) steps towards a root of `score`, which is `first` at 0."""

    def step(_: Any, state: Any) -> Any:
        delta, move, previous = state
        gradient = score(delta)
        change = gradient - previous
        size = ((move * change).sum(1) + 1e-10) / ((change**2).sum(1) + 1e-10)
        move = -size.clip(0.1, 5.0)[:, None] * gradient
        return delta + move, move, gradient

    return jax.lax.fori_loop(0, count, step, (-first, -first, first))[0]


class ExpansionProblem(TrainingProblem):
    """Any smooth objective at one λ and η. It reads a weight for each row, cluster or subgroup."""

    exact: SmoothSolver
    reads_data = False
    learning_rate = 5e-2
    first_cycle = 400
    n_validation = 128

    def __init__(self, exact: ExactSolver, plan: Plan, n_units: int | None = None) -> None:
        """`n_units` is for the cost of subgroups that have not been made yet."""
        super().__init__(exact, plan)
        self._n_units = n_units or plan.sampler.units.count
        grouped = bool(n_units or plan.subgroups) and 2 * self._n_units <= len(self.model.rows)
        self.by_rows = grouped and self.model.family.separable and self.model.penalty is None
        self.n_audit = 208 if grouped else 256

    @staticmethod
    def supports(exact: ExactSolver, plan: Plan, n_units: int | None = None) -> bool:
        small = (n_units or plan.sampler.units.count) * len(exact.model.terms) ** 2
        return (
            isinstance(exact, SmoothSolver)
            and len(plan.grid) == 1
            and small <= _MAX_CURVATURE_ENTRIES
        )

    @property
    def units(self) -> Units:
        return self.plan.sampler.units

    @property
    def task(self) -> ExpansionTask:
        with _ONE_AT_A_TIME:  # the threads that check a network ask too
            return self._task

    def stage(self, parameters: dict[str, Any]) -> str:
        return "the expansion" + " and a weight-multiplicative network" * ("sums" in parameters)

    def frame(self, point: Point) -> tuple[Array, Array]:
        return self._derivatives.objective.centre, self._derivatives.objective.basis

    def guesses(self, weights: Array) -> Array | None:
        if not self.by_rows or weights.shape[1] != self.n_inputs:
            return None
        centre, basis = self.frame(self.plan.grid[0])
        return (centre - weights @ self.task.scores @ basis.T)[:, None]

    def initial(self, rng: np.random.Generator) -> dict[str, Array]:
        return {}

    def trainable(
        self,
        parameters: dict[str, Any],
        rng: np.random.Generator,
        width: int | None,
        depth: int | None,
    ) -> dict[str, Array]:
        """Add the blocks, which read the sums of weights that best span the units' gradients."""
        if "sums" in parameters:
            return parameters
        p, products, blocks = len(self.model.terms), width or _PRODUCTS, depth or _BLOCKS
        count = int(np.clip(2**28 // (len(self.model.rows) * p * p), 16, _PROBES))
        probes = 1.5 * (1 + self.plan.nested) ** 0.5 * rng.normal(size=(count, p))
        mixing = np.linalg.qr(rng.normal(size=(count, p, min(p, 512 // count))))[0]
        probes, mixing = cast((probes, mixing), np.float32)
        columns = self._probed(probes, mixing)
        sizes = np.linalg.norm(columns, axis=0) + 1e-300
        _, lengths, vectors = np.linalg.svd(columns / sizes, full_matrices=False)
        lengths = lengths[:_SUMS] + 1e-5 * lengths[0]
        scales = np.minimum(lengths / lengths[: p + 1][-1], 1) ** 0.5 / lengths
        combination = vectors[:_SUMS].T * scales / sizes[:, None] / np.sqrt(1 + self.plan.nested)
        sums = columns @ (combination := combination.astype(np.float32))
        return {
            "sums": sums,
            "probes": probes,
            "mixing": mixing,
            "combination": combination,
            "trust": np.ones(()),
            "inner": rng.normal(size=(blocks, p, _FEATURES)),
            "bias": rng.normal(0, 0.5, (blocks, _FEATURES)),
            "left": rng.normal(size=(blocks, sums.shape[1], products)),
            "left_bias": np.zeros((blocks, products)),
            "right": rng.normal(size=(blocks, _FEATURES, products)),
            "right_bias": np.zeros((blocks, products)),
            "output": np.zeros((blocks, products, p)),
        }

    def unit_factors(self) -> tuple[Array, Array] | None:
        p = len(self.model.terms)
        values, vectors = np.linalg.eigh(self.task.hessians.reshape(-1, p, p))
        leading = vectors[:, :, -1]
        signs = np.sign(leading @ generic_vectors(1, p).T)  # so that every machine agrees
        return self.task.scores, leading * signs * np.sqrt(np.abs(values[:, -1:]))

    def derived(self, parameters: dict[str, Any]) -> dict[str, Array]:
        if "probes" in parameters:
            probed = self._probed(parameters["probes"], parameters["mixing"])
            return cast({"sums": probed @ parameters["combination"]}, np.float32)
        if "gates" not in parameters or (factors := self.unit_factors()) is None:
            return {}
        scores, directions = (part * self.n_inputs**0.5 for part in factors)
        return cast({"scores": scores, "directions": directions}, np.float32)

    def _probed(self, probes: Array, mixing: Array) -> Array:
        """(U, k) the units' gradients at each probe, in a few directions."""
        at = probes.astype(float)
        scores = (unit_derivatives.unit_scores(self._derivatives, self.units, row) for row in at)
        return np.nan_to_num(np.hstack(list(map(np.matmul, scores, mixing))), posinf=0, neginf=0)

    def loss_gradients(self, delta: Array, weights: Array) -> tuple[Array, Array]:
        return self._training.values_and_gradients(delta, self.units.expand(weights))

    def draw_cost(self) -> float:
        p = len(self.model.terms)
        return self._n_units * (1e-9 + 1.2e-11 * p * p) + self._n_iterations * p * p * (
            3e-10 + 1e-11 * p
        )

    def training_cost(self) -> float:
        n, p = len(self.model.rows), len(self.model.terms)
        expansion = 1e-10 * (n + unit_derivatives.POOLED_ROWS * 2 * p) * p * (p + 100)
        if not self.by_rows:
            expansion = 2 * p * (1e-3 + 10 * p * self.exact.gradient_cost)
        return 0.6 + expansion + self.n_audit * (1 + self.plan.nested) * self.exact.fit_cost(1)

    def step_cost(self) -> float:
        return 5e-4 + 4 * self.batch * (self.draw_cost() + self.exact.gradient_cost / 5)

    @property
    def _n_iterations(self) -> int:
        """More where replicates' Hessians differ more from the full fit's."""
        variety = len(self.model.terms) * (1 + self.plan.nested) / self._n_units
        return int(np.clip(np.ceil(1 + 20 * np.sqrt(variety)), 3, 10))

    @property
    def _derivatives(self) -> Derivatives:
        return self.exact.full_fit(self.plan.grid[0]).derivatives

    @cached_property
    def _training(self) -> Derivatives:
        return self.exact.quick_derivatives(self.plan.grid[0])

    @cached_property
    def _task(self) -> ExpansionTask:
        method = unit_derivatives.by_rows if self.by_rows else unit_derivatives.by_differences
        scores, hessians, third = method(self._derivatives, self.units)
        flat = hessians.reshape(len(scores), -1), third.reshape(len(third), -1)
        return cast(ExpansionTask(scores, *flat, self._n_iterations), np.float32)
