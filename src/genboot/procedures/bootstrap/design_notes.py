"""What the data and the sampling design keep a bootstrap from showing."""

import numpy as np
from scipy.special import chdtrc

from genboot.arrays import Array
from genboot.errors import listed
from genboot.model.model import Model
from genboot.procedures.bootstrap.replicates import Replicates, without_interval
from genboot.procedures.quantity import Quantity

_VERY_FEW_CLUSTERS = 8
_FEW_UNITS = 30


def warnings(replicates: Replicates, quantity: Quantity) -> list[str]:
    """Why some quantities have no interval, and why the others' may be far too narrow."""
    model, names = replicates.model, np.array(list(map(str, quantity.names)))
    _, diverging, decided = without_interval(replicates.runner.exact, replicates.fit, quantity)
    unit, messages = "cluster" if model.clustered else "row", []
    if diverging.any():
        messages.append(
            f"There is separation in the full data, as when a level has no events, so "
            f"{listed(names[diverging])} runs off to its limit and has no interval. The others "
            "are not affected. For a finite value, merge such levels or add penalty='ridge'."
        )
    if decided.any():
        messages.append(
            f"One {unit} alone decides {listed(names[decided])}, so resampling cannot show its "
            "uncertainty, and its standard error, limits and p-value are NaN. Merge rare levels "
            f"or, for a treatment of one {unit}, use a permutation test."
        )
    if model.clustered and _spare_units(model) < _VERY_FEW_CLUSTERS - 1:
        messages.append(
            f"With {model.units.count} clusters, bootstrap intervals are much too narrow. Use "
            "smaller clusters, if those are independent, or a permutation test."
        )
    if model.trials and not quantity.steps and replicates.fit.directions is None:
        messages += _overdispersion(model, replicates.fit.estimate)
    return messages + model.family.cautions(model)


def few_units(model: Model, n_inner: int) -> list[str]:
    """The caution for a plain bootstrap of a small sample."""
    if n_inner or _spare_units(model) >= _FEW_UNITS - 1:
        return []
    count = f"{model.units.sizes.sum()} {'clusters' if model.clustered else 'rows'}"
    return [f"With {count}, these intervals cover too seldom. n_inner=1000 calibrates them."]


def _spare_units(model: Model) -> int:
    return int(np.sum(model.units.sizes - 1))


def _overdispersion(model: Model, estimate: Array) -> list[str]:
    """Pearson's test of the rows of counts against independent trials."""
    linear = model.predictors.linear(estimate)  # type: ignore[union-attr]
    chance, row = model.family.mean(linear), np.unique(model.rows, return_inverse=True)[1]
    trials = model.units.expand(model.units.copies)
    variance = np.bincount(row, trials * chance * (1 - chance))
    residuals = np.bincount(row, trials * (model.response - chance))
    pearson, df = np.sum(residuals**2 / np.maximum(variance, 0.5)), len(variance) - len(estimate)
    if df < 1 or pearson < 2 * df or chdtrc(df, pearson) > 1e-3:
        return []
    return [
        f"The counts vary {pearson / df:.1f} times as much as independent trials would "
        "(overdispersion), so these intervals are too narrow. To resample whole rows, pass "
        "cluster= with a label for each row."
    ]
