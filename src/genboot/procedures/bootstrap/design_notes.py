"""What the data and the sampling design keep a bootstrap from showing."""

import numpy as np
from scipy.special import chdtrc

from genboot.arrays import Array
from genboot.errors import listed
from genboot.model import short_panels
from genboot.model.model import Model
from genboot.procedures.bootstrap.replicates import Replicates, without_interval
from genboot.procedures.quantity import Quantity

_VERY_FEW_CLUSTERS = 8
_FEW_UNITS = 30
_FEW_TREATED = 4


def warnings(replicates: Replicates, quantity: Quantity) -> list[str]:
    """Why some quantities have no interval, and why the others' may be far too narrow."""
    model, names = replicates.model, np.array(list(map(str, quantity.names)))
    _, diverging, decided = without_interval(replicates.runner.exact, replicates.fit, quantity)
    messages = []
    if diverging.any():
        messages.append(
            f"There is separation in the full data, as when a level has no events, so "
            f"{listed(names[diverging])} runs off to its limit and has no interval. The others "
            "are not affected. For a finite value, merge such levels or add penalty='ridge'."
        )
    messages += one_unit(model, names[decided])
    if model.clustered and model.units.spare < _VERY_FEW_CLUSTERS - 1:
        messages.append(
            f"With {model.units.count} clusters, resampling them gives rough intervals at best. "
            "Use gb.wild_bootstrap or gb.permutation_test, or smaller clusters if those are "
            "independent."
        )
    if model.stages:
        messages += model.stages.cautions()
    if model.first_stage:
        messages += model.first_stage.cautions()
    if model.trials and not quantity.steps and replicates.fit.directions is None:
        messages += _overdispersion(model, replicates.fit.estimate)
    return messages + model.family.cautions(model)


def one_unit(model: Model, decided: Array) -> list[str]:
    """The warning for the quantities, by name, that one unit decides."""
    unit = "cluster" if model.clustered else "row"
    message = (
        f"One {unit} alone decides {listed(decided)}, so resampling cannot show its uncertainty, "
        "and its standard error, limits and p-value are NaN. Merge rare levels or, for a "
        f"treatment of one {unit}, use gb.permutation_test."
    )
    return [message] * bool(len(decided))


def few_treated(model: Model, terms: Array) -> str | None:
    """Which of these terms are indicators that few clusters have, or few lack."""
    if not model.clustered or model.table.design is None:
        return None
    design, units, found = model.design(), model.units, []
    for j in terms[terms < design.shape[1]]:
        column = design[:, j]
        if len(np.unique(column[:100])) < 3 and len(values := np.unique(column)) == 2:
            fewest = min(len(np.unique(units.labels[column == value])) for value in values)
            if 1 < fewest <= _FEW_TREATED and fewest < units.count / 2:
                found.append(model.terms[j])
    return (
        f"{listed(found)} sets at most {_FEW_TREATED} clusters apart from the rest"
        if found
        else None
    )


def notes(model: Model, corrected: bool) -> list[str]:
    """What a summary adds: where another method, or a correction, would serve better."""
    units, notes = model.units, []
    if not corrected and units.spare < _FEW_UNITS - 1:
        count = f"{units.sizes.sum()} {'clusters' if model.clustered else 'rows'}"
        notes.append(f"With {count}, these intervals cover too seldom.")
    plain = model.table.design is not None and not (model.groups or model.stages or model.penalty)
    if model.clustered and model.family.smooth and plain and model.instruments is None:
        sizes = np.bincount(units.labels, model.weights)
        effective = sizes.sum() ** 2 / np.sum(sizes**2)
        cause = few_treated(model, np.arange(len(model.terms)))
        if not cause and units.spare >= _VERY_FEW_CLUSTERS - 1 and effective < _FEW_UNITS:
            uneven = f", as uneven as {effective:.0f} equal ones" * bool(
                effective < 0.8 * units.count
            )
            cause = f"There are only {units.count} clusters{uneven}"
        if cause:
            notes.append(f"{cause}. For such designs gb.wild_bootstrap is the usual test.")
    return notes + short_panels.notes(model)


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
