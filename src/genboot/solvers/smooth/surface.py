"""A smooth model's whole objective, as a function of δ and the resampling weights."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from genboot.arrays import Array
from genboot.families import Cox, CustomLoss, LinearFamily
from genboot.model.model import Model
from genboot.model.rank import centred_within
from genboot.solvers.smooth.cox import CoxRows
from genboot.solvers.smooth.lazy import LazyProduct
from genboot.solvers.smooth.rows import CustomRows, LinearRows, Rows, SeparateRows
from genboot.xla import padded, padded_size, pytree, widened


@pytree()
@dataclass(frozen=True)
class Ridge:
    """`Σ_j f_j v_j θ_j² / 2`. With `columns` (standardised), `v` is their weighted variance."""

    factors: Any
    columns: Any

    def load(self, weights: Any) -> Any:
        if self.columns is None:
            return self.factors
        shares = weights / weights.sum(axis=-1, keepdims=True)
        square = shares @ self.columns**2
        variance = square - (shares @ self.columns) ** 2
        # A column that has become constant keeps a penalty, which takes its coefficient to 0.
        constant = variance <= 100 * jnp.finfo(variance.dtype).eps * square
        return self.factors * jnp.where(constant, 1, variance)

    def total(self, theta: Any, loaded: Any) -> Any:
        return (loaded * theta**2).sum(axis=-1) / 2


@pytree("family", "function", "digest")
@dataclass(frozen=True)
class CustomPenalty:
    """A user's smooth function of the parameters."""

    family: CustomLoss
    function: Callable[[Any], Any] = field(compare=False)
    digest: str

    def load(self, weights: Any) -> None:
        return None

    def total(self, theta: Any, loaded: None) -> Any:
        return jax.vmap(lambda flat: self.function(self.family.unpack(flat)))(theta)


@pytree()
@dataclass(frozen=True)
class Surface:
    """The objective at `θ = centre + basis @ δ`, times the total of `weights`.

    Attributes:
        weights: The model's own, times a constant that sets the objective's scale.
    """

    rows: Rows
    weights: Any
    centre: Any
    basis: Any
    eta: Any
    lam: Any
    penalty: Ridge | CustomPenalty | None

    @classmethod
    def of(cls, model: Model, eta: float, lam: float) -> "Surface":
        """The model's surface in its own coordinates."""
        family, p, n = model.family, len(model.terms), len(model.rows)
        offset = np.zeros(n) if model.offset is None else model.offset
        rows: Rows
        if isinstance(family, CustomLoss):
            rows = CustomRows(
                model.source.current(family), model.table.columns, np.zeros(p), np.eye(p)
            )
        elif isinstance(family, Cox):
            strata = np.zeros(n, int) if model.baselines is None else model.baselines
            centred = centred_within(np.column_stack([offset, model.design()]), strata)
            efron = family.ties == "efron"
            rows = CoxRows.build(centred[:, 1:], centred[:, 0], model.response, strata, efron)
        else:
            assert isinstance(family, LinearFamily)
            design: Any = model.design()
            if design.size > 2**23 and p <= 64 and model.penalty is None:
                design = LazyProduct(design, np.eye(p))
            rows = LinearRows(family, design, offset, model.response)
        weights = model.weights / model.weights.sum()
        return cls(
            rows, weights, np.zeros(p), np.eye(p), np.array(eta), np.array(lam), _penalty_of(model)
        )

    def at(self, value: Any) -> "Surface":
        """At another grid value: λ with a penalty, else η."""
        return replace(self, eta=value) if self.penalty is None else replace(self, lam=value)

    def moved(self, shift: Array, transform: Array | None = None, scale: float = 1) -> "Surface":
        """In coordinates ε, with `δ = shift + transform @ ε`, and multiplied by `scale`."""
        return replace(
            self,
            rows=self.rows.moved(shift, transform),
            weights=self.weights * scale,
            centre=self.centre + self.basis @ shift,
            basis=self.basis if transform is None else self.basis @ transform,
        )

    def padded(self) -> "Surface":
        """The same objective on `padded_size` rows, of which the added ones have no weight."""
        size, penalty = padded_size(len(self.weights)), self.penalty
        if size == len(self.weights):
            return self
        if isinstance(penalty, Ridge) and penalty.columns is not None:
            penalty = Ridge(penalty.factors, padded(penalty.columns, size))
        rows, weights = self.rows.padded(size), widened(self.weights, size)
        return replace(self, rows=rows, weights=weights, penalty=penalty)

    @property
    def separable(self) -> bool:
        """Whether the objective is just a sum of one term a row."""
        return self.penalty is None and isinstance(self.rows, SeparateRows)

    def taken(self, rows: Any) -> "Surface":
        """A separable surface on some of its rows: the same, for weights that are 0 elsewhere."""
        assert isinstance(self.rows, SeparateRows)
        weights = self.weights[rows]
        weights = weights * (self.weights.sum() / weights.sum())
        return replace(self, rows=self.rows.taken(lambda column: column[rows]), weights=weights)

    def normalised(self, weights: Any) -> Any:
        """Resampling weights (B, n) times the model's, rescaled to the model's total."""
        totals = (weights @ self.weights)[:, None] / self.weights.sum()
        return weights * self.weights * (1 / (totals + (totals == 0)))

    def load(self, weights: Any) -> Any:
        """Do the work that depends on the weights (B, n) alone."""
        weights = self.normalised(weights)
        return self.rows.load(weights), self.penalty and self.penalty.load(weights)

    def objective(self, delta: Any, loaded: Any) -> Any:
        """(B,) values at δ (B, p)."""
        values = self.rows.total(delta, loaded[0], self.eta)
        if self.penalty is None:
            return values
        penalties = self.penalty.total(self.centre + delta @ self.basis.T, loaded[1])
        return values + self.lam * self.weights.sum() * penalties

    def gradient(self, delta: Any, loaded: Any) -> Any:
        """(B, p) weighted scores at δ (B, p)."""
        return jax.grad(lambda at: self.objective(at, loaded).sum())(delta)


def _penalty_of(model: Model) -> Ridge | CustomPenalty | None:
    if callable(model.penalty):
        assert isinstance(model.family, CustomLoss)
        return CustomPenalty(
            model.family, model.penalty, model.source.penalty_digest(model.penalty)
        )
    if model.penalty is None:
        return None
    if isinstance(model.family, CustomLoss) or not model.penalty.standardize:
        return Ridge(model.factors, None)
    centred = centred_within(model.design(), None)
    spread = np.where(centred.any(axis=0), centred.std(axis=0), 1)
    return Ridge(model.factors * spread**2, centred / spread)
