"""The source made of a user's loss, its data and its starting values."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.families import CustomLoss
from genboot.model.columns import as_frame, checked_columns, unknown_name
from genboot.model.source import Table, refuse_non_finite


class LossSource:
    """A dict of arrays whose first axis is the rows."""

    def __init__(
        self,
        loss: Callable[..., Any],
        data: Any,
        init: Any,
        names: Sequence[str] | None,
        eta: float | None,
    ) -> None:
        if not callable(loss):
            raise GenbootError("loss must be a function: loss(theta, row) -> scalar.")
        self.init, layout, self.terms = _flattened(init, names)
        self.family = CustomLoss(loss, layout, eta is not None, np.nan if eta is None else eta)
        self.description = getattr(loss, "__name__", "custom loss")
        if not isinstance(data, Mapping):
            data = dict(as_frame(data).items())
        self.data = {str(name): np.array(values, ndmin=1) for name, values in data.items()}
        lengths = {name: len(values) for name, values in self.data.items()}
        if len(set(lengths.values())) != 1:
            raise GenbootError(f"The arrays in data must have one length, not {lengths}.")
        self.numbers = {k: v for k, v in self.data.items() if v.dtype.kind in "biuf"}
        self.complete = np.ones(max(lengths.values()), bool)
        for name, values in self.numbers.items():
            cells = values.reshape(len(values), -1)
            infinite = np.isinf(cells).any(axis=1, keepdims=True)
            refuse_non_finite(infinite, [name], range(len(cells)), "infinite")
            self.complete &= ~np.isnan(cells).any(axis=1)

    def column(self, name: str, is_label: bool) -> pd.Series:
        if name not in self.data:
            raise GenbootError(unknown_name("column", name, list(self.data)))
        return checked_columns(as_frame({name: self.data[name]}), [name], [name] * is_label)[name]

    def table(self, rows: Array, allow_intercept: bool, penalised: bool) -> Table:
        columns = {
            name: values[rows].astype(float if values.dtype.kind == "f" else values.dtype)
            for name, values in self.numbers.items()
        }
        self._check_start(columns, rows)
        return Table(self.terms, columns=columns)

    def signature(self, columns: dict[str, Array], penalty: Any) -> list[str]:
        """Values that tell this loss from another, rounded so that all machines agree on them."""
        nearby = self.init + 0.01 * np.cos(np.arange(len(self.init))) * (np.abs(self.init) + 0.1)
        values = [np.nansum(self._evaluate(at, columns)[0]) for at in (self.init, nearby)]
        if callable(penalty):
            with jax.enable_x64(True):
                values.append(penalty(self.family.unpack(jax.numpy.asarray(nearby))))
        return [f"{float(value):.7e}" for value in (*values, self.family.eta)]

    def _evaluate(self, theta: Array, columns: dict[str, Array]) -> tuple[Array, Array]:
        with jax.enable_x64(True):
            losses, slopes = _losses_and_slopes(self.family, theta, columns, self.family.eta)
            return np.asarray(losses), np.asarray(slopes)

    def _check_start(self, columns: dict[str, Array], rows: Array) -> None:
        try:
            losses, slopes = self._evaluate(self.init, columns)
        except jax.errors.TracerArrayConversionError as error:
            raise GenbootError(
                "The loss uses NumPy, which cannot be differentiated. Import jax.numpy as jnp and "
                "write jnp.exp for np.exp, and so on; SciPy's functions are in jax.scipy."
            ) from error
        except jax.errors.ConcretizationTypeError as error:
            raise GenbootError(
                "The loss uses `if`, float() or the math module on a traced value. Write "
                "jnp.where(condition, a, b) for a branch, and use jax.numpy's functions."
            ) from error
        except KeyError as error:
            known = [*columns, *(name for name, _ in self.family.layout or ())]
            raise GenbootError(
                "The loss failed. " + unknown_name("numeric entry", str(error.args[0]), known)
            ) from error
        except (TypeError, IndexError, AttributeError) as error:
            raise GenbootError(
                f"The loss failed on one row ({error}). It is called as loss(theta, row), with eta "
                "third if from_loss was given one; row is a dict of that row's values."
            ) from error
        if losses.ndim != 1:
            raise GenbootError(
                f"The loss must return a scalar for one row, not shape {losses.shape[1:]}. It sees "
                "a single row at a time: sum over any axis that is left."
            )
        for what, values in (("loss", losses), ("loss's gradient", slopes)):
            if not np.isfinite(values).all():
                raise GenbootError(
                    f"The {what} is not finite at init, first in row "
                    f"{rows[np.isfinite(values).argmin()]}. Start from other values, and put a "
                    "positive parameter on the log scale."
                )


@jax.jit(static_argnums=0)
def _losses_and_slopes(family: CustomLoss, theta: Any, columns: Any, eta: Any) -> Any:
    def losses(at: Any) -> Any:
        return jax.vmap(family.row_loss, (None, 0, None))(at, columns, eta) * 1.0

    return jax.jvp(losses, (theta,), (jax.numpy.ones_like(theta),))


def _flattened(
    init: Any, names: Sequence[str] | None
) -> tuple[Array, tuple[tuple[str, tuple[int, ...]], ...] | None, list[str]]:
    parts = init if isinstance(init, Mapping) else {"theta": init}
    try:
        arrays = {str(name): np.asarray(value, dtype=float) for name, value in parts.items()}
        flat = np.concatenate([array.ravel() for array in arrays.values()])
    except (TypeError, ValueError) as error:
        raise GenbootError("init must be a vector of numbers, or a dict of them.") from error
    if not len(flat) or not np.isfinite(flat).all():
        raise GenbootError("init must hold at least one number, and only finite ones.")
    layout = tuple((name, array.shape) for name, array in arrays.items())
    if not isinstance(init, Mapping):
        if arrays["theta"].ndim > 1:
            raise GenbootError("init must be a vector. For a matrix of parameters, use a dict.")
        layout = (("theta", flat.shape),)
    terms = [
        f"{name}[{', '.join(map(str, index))}]" if shape else name
        for name, shape in layout
        for index in np.ndindex(shape)
    ]
    if names is not None:
        if len(set(names)) != len(terms):
            raise GenbootError(f"names must hold {len(terms)} different names, one a parameter.")
        terms = [str(name) for name in names]
    return flat, layout if isinstance(init, Mapping) else None, terms
