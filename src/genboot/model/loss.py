"""The source made of a user's loss, its data and its starting values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.errors import GenbootError, unknown_name
from genboot.families import Family
from genboot.families.custom import CustomLoss
from genboot.model.columns import as_frame, checked_columns
from genboot.model.source import Source, Table, refuse_non_finite
from genboot.model.tracing import Trace, traced
from genboot.xla import compiled, padded, padded_size

jax.tree_util.register_static(CustomLoss)  # as an argument, it is compiled in


class LossSource(Source):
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
        self.index = data.index if isinstance(data, pd.DataFrame) else None
        if not isinstance(data, Mapping):
            data = dict(as_frame(data).items())
        self.given = {str(name): values for name, values in data.items()}
        self.data = {name: np.array(values, ndmin=1) for name, values in self.given.items()}
        lengths = {name: len(values) for name, values in self.data.items()}
        if len(set(lengths.values())) != 1:
            raise GenbootError(f"The arrays in data must have one length, not {lengths}.")
        if not max(lengths.values()):
            raise GenbootError("The data has no rows.")
        # Narrow integers would wrap around in the loss's arithmetic.
        widths = {"b": bool, "i": np.int64, "u": np.int64, "f": float}
        self.numbers = {
            name: values.astype(widths[values.dtype.kind], copy=False)
            for name, values in self.data.items()
            if values.dtype.kind in widths
        }
        digest, (_, reads, *_), operations, has_loops = self._trace(self.family)
        # The loss may still look an entry up, so the others are kept as placeholders.
        unread = tuple((k, v.shape[1:]) for k, v in self.numbers.items() if not reads[k])
        self.family = replace(
            self.family, unread=unread, digest=digest, operations=operations, has_loops=has_loops
        )
        self.numbers = {name: values for name, values in self.numbers.items() if reads[name]}
        if not self.numbers:
            raise GenbootError(
                "The loss reads nothing from its row, so resampling changes nothing."
            )
        self.complete = np.ones(max(lengths.values()), bool)
        for name, values in self.numbers.items():
            cells = values.reshape(len(values), -1)
            infinite = np.isinf(cells).any(axis=1, keepdims=True)
            refuse_non_finite(infinite, [name], range(len(cells)), "infinite")
            self.complete &= ~np.isnan(cells).any(axis=1)

    def column(self, name: str, is_label: bool) -> pd.Series:
        if name not in self.data:
            raise GenbootError(unknown_name("column", name, list(self.data)))
        return checked_columns(as_frame({name: self.given[name]}), [name], [name] * is_label)[name]

    def identity(self) -> list[Any]:
        return [self.terms, *(self.numbers[name] for name in sorted(self.numbers))]

    def table(self, rows: Array, allow_intercept: bool, penalised: bool) -> Table:
        columns = {name: values[rows] for name, values in self.numbers.items()}
        self._check_start(columns, rows)
        return Table(self.terms, columns=columns)

    def current(self, family: CustomLoss) -> CustomLoss:
        """The family, marked with what its function computes now."""
        return replace(family, digest=self._trace(family).digest)

    def _trace(self, family: CustomLoss) -> Trace:
        usage = (
            "It is called as loss(theta, row), with eta third if from_loss was given one. row is a "
            "dict of a single row's values: sum over any axis that is left."
        )
        row = family.whole_row({name: values[0] for name, values in self.numbers.items()})
        eta = [family.eta] * family.takes_eta
        return traced("loss", usage, family.function, family.unpack(self.init), row, *eta)

    def signature(self, family: Family, table: Table) -> list[Any]:
        """Values that tell this loss from another, rounded so that all machines agree on them.

        They are sums of sizes, which cannot cancel and leave only rounding error.
        """
        losses = [self.probed(table.columns, step)[1] for step in (0.02, 0.01)]
        values = [*(np.nansum(np.abs(part)) for part in losses), self.family.eta]
        return [f"{float(value):.7e}" for value in values]

    def probed(self, columns: dict[str, Array], step: float) -> tuple[Array, Array]:
        """A point at this step from `init`, and the rows' losses there."""
        point = self.init + step * np.cos(np.arange(len(self.init))) * (np.abs(self.init) + 0.1)
        return point, self._evaluate(point, columns)[0]

    def _evaluate(self, theta: Array, columns: dict[str, Array]) -> tuple[Array, Array]:
        n = len(next(iter(columns.values())))
        columns = {name: padded(values, padded_size(n)) for name, values in columns.items()}
        family = self.current(self.family)
        losses, slopes = _losses_and_slopes(family, theta, columns, self.family.eta)
        return losses[:n], slopes[:n]

    def _check_start(self, columns: dict[str, Array], rows: Array) -> None:
        losses, slopes = self._evaluate(self.init, columns)
        for what, values in (("loss", losses), ("loss's gradient", slopes)):
            if not np.isfinite(values).all():
                raise GenbootError(
                    f"The {what} is not finite at init, first in row "
                    f"{rows[np.isfinite(values).argmin()]}. Start from other values, and put a "
                    "positive parameter on the log scale."
                )


@compiled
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
