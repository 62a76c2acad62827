"""The model behind a file of format 1, which the same call may no longer give.

Format 1 was written when `.` took in columns with another role, terms were computed on the
complete rows alone, logicals were numbers, a missing value made levels floats, proportions were
resampled by row, survival times were tied only if equal, and a column could be dropped for its
distance from zero. Its fingerprint hashed the computed arrays.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

import numpy as np

from genboot.design.rank import triangular_factor
from genboot.errors import GenbootError, silenced
from genboot.model.extras import read_extra, sampling_units
from genboot.model.model import Model


class _SavedModel(Model):
    """Keeps its old fingerprint, so that it can be saved and opened again."""

    def fingerprint(self) -> str:
        return _fingerprint(self)


def saved_model(model: Model, fingerprint: str) -> Model | None:
    """`model`, or what its call gave in format 1, whichever has this fingerprint."""
    if _fingerprint(model) == fingerprint:
        return model
    try:
        with silenced():
            # Integers with gaps became floats, unless they came in one of pandas's nullable types.
            models = (old for floats in ("b", "iub") for old in _as_then(model, floats))
            return next((old for old in models if _fingerprint(old) == fingerprint), None)
    except GenbootError:  # format 1 could not have saved it
        return None


def _as_then(model: Model, floats: str) -> Iterator[Model]:
    source, options = model.source, dict(model._options)
    roles = {role: options[role] for role in model._extras if role != "strata"}
    extras = {role: read_extra(source, role, value) for role, value in roles.items()}
    if hasattr(source, "parsed"):
        source = _on_complete_rows(source, model, options["penalty"] is not None, floats)
    if model.trials:  # with each row as a cluster, the rows stay whole
        options["cluster"] = np.arange(len(source.complete))
    old: Any = _SavedModel._from(source, options)
    if model.trials:
        kept = {role: column.iloc[old.rows] for role, column in extras.items()}
        old = old.altered(units=sampling_units(len(old.rows), kept), _options=model._options)
    if old.family.has_baseline:
        times = old.table.response.iloc[:, 0].to_numpy(float)
        old = old.altered(response=np.column_stack([times, old.response[:, 1]]))
    yield old
    while old._design is not None and len(free := np.flatnonzero(old.factors == 0)):
        design = old.predictors.beyond_baselines()[:, free]
        factor = triangular_factor(design, old.weights)
        if not len(weak := free[np.abs(np.diag(factor)) <= 1e-7 * np.linalg.norm(factor, axis=0)]):
            return
        dropped = (*old.dropped, old.terms[weak[0]])
        old = old.with_terms(np.arange(len(old.terms)) != weak[0]).altered(dropped=dropped)
        yield old


def _on_complete_rows(source: Any, model: Model, penalised: bool, floats: str) -> Any:
    """Blanking the other rows' values keeps the terms from seeing them.

    A column with missing values becomes floats if the kind of its dtype is among `floats`.
    """
    whole = source.for_roles((), penalised)
    complete = whole.columns.notna().all(axis=1).to_numpy(copy=True)
    for role, values in model._extras.items():
        complete &= (
            values > 0
            if role == "frequencies"
            else values >= (-np.inf if values.dtype == float else 0)
        )
    frame = whole.frame.copy(deep=False)
    for name, column in whole.columns.items():
        exact = column.convert_dtypes() if column.dtype.kind in "iub" else column
        if column.dtype.kind in floats and column.hasnans:
            exact = column.astype(float)
        frame[name] = exact.where(complete).array
    blanked = type(source)(source.description, frame, (), penalised)
    blanked.frame, blanked.format_1 = whole.frame, True
    return blanked


def _fingerprint(model: Model) -> str:
    family, units, penalty = model.family, model.units, model.penalty
    stratified = "strata" in model._extras or (
        model.baselines is not None and model.baselines.any()
    )
    baselines = model.baselines if stratified else None
    arrays = [model._design, model.response, model.offset, model.weights, baselines]
    arrays += [model.factors, units.of_row, units.copies, units.bounds]
    shown = (f"{f.name}={getattr(family, f.name)!r}" for f in fields(family) if f.repr)
    described = f"{type(family).__qualname__}({', '.join(shown)})"
    net = hasattr(penalty, "l1_ratio") and tuple(penalty.identity(0))  # type: ignore[union-attr]
    if model.predictors is None:
        from genboot.xla import compiled

        (_, first), (point, second) = (
            model.source.probed(model.table.columns, s) for s in (0, 0.01)
        )
        cost = [compiled(penalty.value)(point)] if penalty and not net else []
        values = (np.nansum(first), np.nansum(second), *cost, model.source.family.eta)
        described = repr([f"{float(value):.7e}" for value in values])
        arrays += list(model.table.columns.values())
    text = f"({model.terms!r}, {described}, {net or None!r}, {units.stratified!r})"
    total = hashlib.sha256(text.encode())
    for array in arrays:
        total.update(b"-" if array is None else np.ascontiguousarray(array, "<f8").data)
    return total.hexdigest()
