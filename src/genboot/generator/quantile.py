"""The generator's task for the check loss, over a range of levels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit, logit

from genboot.arrays import Array
from genboot.generator.audit import QUANTILE_LIMITS
from genboot.generator.problem import TrainingProblem
from genboot.generator.smooth import Knots
from genboot.solvers import ExactSolver
from genboot.solvers.quantile import QuantileSolver
from genboot.weights import Grid, Plan, Point
from genboot.xla import cast, pytree

_KNOTS = 33
_FEATURES = 5
_HIDDEN = 16
_REACH = 4.0  # standard errors of its fitted value, past which a row is taken to keep its side
_FAR = 1e8  # standard errors; keeps wild responses within float32
_MOST_AUDITED_LEVELS = 32
# Gradients through many kinked blocks grow chaotic, so each block passes back only this share.
_GRADIENT_SHARE = 0.9


class _Loaded(NamedTuple):
    """The rows near the fit at one level, scaled so that each fitted value's error is about 1."""

    tau: Any
    rows: Any  # (m, p)
    residuals: Any  # (m,)
    weights: Any  # (B, m)
    outside: Any  # (B, p), the summed scores of all other rows

    def descent(self, sides: Any) -> Any:
        """The summed scores, with each near row's side between −1/2 and 1/2."""
        return self.outside + (self.weights * (sides + self.tau - 0.5)) @ self.rows


@pytree("n_near")
@dataclass(frozen=True)
class QuantileTask:
    """Rows of length 1, with the full fits at knots that are evenly spaced in logit(τ).

    Only the `n_near` rows nearest the fit pass through the blocks. The others keep their sides.
    """

    design: Any
    response: Any
    weights: Any
    ends: Any
    knots: Knots
    n_near: int

    def load(self, weights: Any, position: Any) -> _Loaded:
        tau = self.ends[0] + (position[1] + 1) / 2 * (self.ends[1] - self.ends[0])
        knot = _knot_at(self.knots, tau)
        design, residuals = self.design, self.response - self.design @ knot.centres
        own, outside = knot.scales * self.weights, jnp.zeros((len(weights), design.shape[1]))
        if self.n_near < len(design):
            near = jax.lax.top_k(-jnp.abs(residuals), self.n_near)[1]
            scores = (own * jnp.where(residuals < 0, tau - 1, tau)).at[near].set(0)
            outside = weights @ (scores[:, None] * design) @ knot.bases
            design, residuals, own, weights = (
                design[near],
                residuals[near],
                own[near],
                weights[:, near],
            )
        rows = design @ knot.bases
        sizes = jnp.sqrt(jnp.mean(rows**2, axis=1)) + 1e-20
        return _Loaded(
            tau,
            rows / sizes[:, None],
            jnp.clip(residuals / sizes, -_FAR, _FAR),
            weights * (own * sizes),
            outside.astype(weights.dtype),
        )

    def objective(self, delta: Any, loaded: _Loaded) -> Any:
        # The change from δ = 0, in a form that loses no digits to large residuals.
        moves, residuals = delta @ loaded.rows.T, loaded.residuals
        crossed = jax.nn.relu(jnp.where(residuals < 0, residuals - moves, moves - residuals))
        linear = (self.first_order(loaded) * delta).sum(axis=1)
        return (loaded.weights * crossed).sum(axis=1) - linear

    def first_order(self, loaded: _Loaded) -> Any:
        return loaded.descent(jnp.where(loaded.residuals < 0, -0.5, 0.5).astype(loaded.rows.dtype))

    def anchored(self, parameters: Any, loaded: _Loaded) -> Any:
        """Each block smooths the score about the last block's, and steps along it.

        Smoothing about zero would shrink the draws. About the last score, its effect fades from
        block to block, and the exact fit is a fixed point.
        """
        rarity = jnp.full((len(loaded.weights), 1), jnp.log(4 * loaded.tau * (1 - loaded.tau)) / 2)

        def block(state: Any, layer: dict[str, Any]) -> Any:
            answer, delta, move, descent, sides = jax.tree.map(_damped, state)
            size, length = _size(descent), _size(move)
            features = [
                rarity,
                jnp.log(size + 0.05) + 1,
                jnp.log(length + 0.05) + 1,
                jnp.log(_size(delta) + 0.5),
                jnp.mean(descent * move, axis=1, keepdims=True) / (size * length),
            ]
            hidden = jnp.tanh(jnp.concatenate(features, axis=1) @ layer["features"])
            controls = layer["bias"] + hidden @ layer["controls"] / 4
            sharpness, step_size, momentum, extrapolation, share = jnp.split(controls, 5, axis=1)
            residuals = loaded.residuals - (delta + extrapolation * move) @ loaded.rows.T
            sides = jnp.clip(sides + jnp.exp(sharpness) * residuals, -0.5, 0.5)
            descent = loaded.descent(sides)
            move = jnp.exp(step_size) * descent + momentum * move
            delta += move
            return (answer + share * (delta - answer), delta, move, descent, sides), None

        origin = jnp.zeros_like(loaded.outside)
        sides = jnp.broadcast_to(jnp.clip(loaded.residuals, -0.5, 0.5), loaded.weights.shape)
        return jax.lax.scan(block, (*[origin] * 4, sides), parameters)[0][0]


class QuantileProblem(TrainingProblem):
    """Quantile regression, at one level or over a range of them."""

    exact: QuantileSolver
    limits = QUANTILE_LIMITS
    goal = 0.7
    learning_rate = 3e-3
    batch = 32
    # Discrete draws make the ratios of standard errors noisy, and the limits do not allow for it.
    n_validation = 384
    n_audit = 1024

    @staticmethod
    def supports(exact: ExactSolver, plan: Plan) -> bool:
        return isinstance(exact, QuantileSolver)

    @cached_property
    def task(self) -> QuantileTask:
        centre, basis = self._middle
        rows = self.model.design() @ basis
        residuals = self.exact.response - self.model.design() @ centre
        lengths = np.linalg.norm(rows, axis=1)
        weights = self.model.weights * lengths * self._loss_scale
        lengths[weights == 0], residuals[weights == 0] = 1, np.inf
        design = rows / lengths[:, None]
        response = np.clip(residuals / lengths, -_FAR, _FAR)
        ends = np.array([self.domain.eta.low, self.domain.eta.high])
        n_near = self._count_near(design, response)
        return cast(QuantileTask(design, response, weights, ends, self._knots, n_near), np.float32)

    def frame(self, point: Point) -> tuple[Array, Array]:
        (centre, basis), knot = self._middle, _knot_at(self._knots, np.float64(point.eta))
        return centre + basis @ knot.centres, basis @ knot.bases

    def initial(self, rng: np.random.Generator) -> dict[str, Array]:
        n_blocks = self._n_blocks
        # Sharpness and step size (as logarithms), momentum, extrapolation and the answer's share.
        # The steps shorten, and the last ones are averaged.
        first, last = [-0.7, 0.2, 0.05, 0.2, 1.0], [-0.8, -0.8, 0.05, 0.2, 0.45]
        return {
            "features": rng.normal(0, _FEATURES**-0.5, (n_blocks, _FEATURES, _HIDDEN)),
            "controls": np.zeros((n_blocks, _HIDDEN, 5)),
            "bias": np.linspace(first, last, n_blocks),
        }

    def draw_cost(self) -> float:
        n, p = self.model.design().shape
        near = min(n, 5 * np.sqrt(n * p * (1 + self.plan.nested)))
        return float(n * (3 + 0.05 * p) + self._n_blocks * (150 + near * (0.5 + 0.05 * p))) / 2e9

    def training_cost(self) -> float:
        draw, kinds = self.draw_cost(), 1 + self.plan.nested
        audited = kinds * self.n_audit * len(self.check_grid(self.plan, True))
        validated = kinds * self.n_validation * len(self.check_grid(self.plan, False))
        checks = (audited + validated) * (self.exact.fit_cost(1) + draw)
        # Compiling, and then about 50 steps, each as dear as 8 draws for every row of its batch.
        return self.exact.least_training_cost + (400 * self.batch + validated) * draw + checks

    def check_grid(self, plan: Plan, thorough: bool) -> Grid:
        grid = super().check_grid(plan, thorough)
        if thorough and 2 < len(plan.grid) <= _MOST_AUDITED_LEVELS:
            return Grid.of(0, np.union1d(grid.eta[1:-1:2], plan.grid.eta))
        return grid

    def coordinates(self, fits: Array, grid: Grid) -> Array:
        """The whitened coordinates, and each term's differences between distant levels."""
        half = len(grid) // 2
        gaps = [fits[:, far] - fits[:, k] for k in range(half) for far in (-1 - k, k - half)]
        return np.hstack([super().coordinates(fits, grid), *gaps])

    @property
    def _n_blocks(self) -> int:
        """More blocks where fewer rows a term lie beyond the most extreme level."""
        beyond = min(self.domain.eta.low, 1 - self.domain.eta.high) * len(self.model.rows)
        scarcity = len(self.model.terms) * (1 + self.plan.nested) / beyond
        return int(np.clip(56 * np.sqrt(scarcity), 10, 64))

    def _standardised(self, tau: float) -> tuple[Array, float]:
        """A basis in which the fit's errors are about 1, and the loss's curvature in it."""
        root = self.exact.expansion(tau).root
        scores = self.exact.scores(tau, root)
        units = self.plan.sampler.units
        variance = np.mean(np.diag(units.covariance(units.centred(scores))))
        variance = max(variance, 1e-6 * np.mean(np.sum(scores**2, axis=0)))
        return root * np.sqrt(variance), variance

    @cached_property
    def _middle(self) -> tuple[Array, Array]:
        tau = self._levels[len(self._levels) // 2]
        return self.exact.expansion(tau).estimate, self._standardised(tau)[0]

    @cached_property
    def _loss_scale(self) -> float:
        return 1 / self._standardised(self._levels[len(self._levels) // 2])[1]

    @cached_property
    def _levels(self) -> Array:
        if self.domain.eta.single:
            return np.array([self.domain.eta.low])
        low, high = self.domain.eta.low, self.domain.eta.high
        return np.array([low, *expit(np.linspace(logit(low), logit(high), _KNOTS)[1:-1]), high])

    @cached_property
    def _knots(self) -> Knots:
        centre, inverse = self._middle[0], np.linalg.inv(self._middle[1])
        columns = []
        for tau in self._levels:
            basis, curvature = self._standardised(tau)
            shift = inverse @ (self.exact.expansion(tau).estimate - centre)
            columns.append((shift, inverse @ basis, 1 / (curvature * self._loss_scale)))
        return Knots(*(np.array([c]) for c in (logit(self._levels), *zip(*columns, strict=True))))

    def _count_near(self, design: Array, response: Array) -> int:
        """Rows that may change sides at any level, rounded up so that compiled code is reused."""
        n, p = design.shape
        reach, count = _REACH * np.sqrt((1 + self.plan.nested) / p), 64 + 4 * p
        for centre, basis in zip(self._knots.centres[0], self._knots.bases[0], strict=True):
            near = np.abs(response - design @ centre) < reach * np.linalg.norm(basis)
            count = max(count, int(near.sum()))
        rounded = 1 << count.bit_length()
        rounded = 3 * rounded // 4 if 4 * count <= 3 * rounded else rounded
        return rounded if 1.5 * rounded < n else n


def _knot_at(knots: Knots, tau: Any) -> Knots:
    """Works on NumPy or JAX arrays."""
    first, last = knots.values[0, 0], knots.values[0, -1]
    share = (tau.__array_namespace__().log(tau / (1 - tau)) - first) / (last - first + 1e-30)
    return knots.at((0, 2 * share.clip(0, 1) - 1))


def _size(vectors: Any) -> Any:
    return jnp.sqrt(jnp.mean(vectors**2, axis=1, keepdims=True) + 1e-8)


def _damped(value: Any) -> Any:
    """The same value, with a smaller gradient."""
    fixed = jax.lax.stop_gradient(value)
    return fixed + _GRADIENT_SHARE * (value - fixed)
