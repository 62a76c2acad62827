"""How a model's design changes with each variable in its data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError, listed, unknown_name, warn


class Columns(NamedTuple):
    """Some columns of the design: their places (c,), and values (n, c), or (1, c) for all rows.

    The place after the last column is the offset's.
    """

    places: Array
    values: Array

    def nonzero(self) -> Columns:
        some = self.values.any(axis=0)
        return Columns(self.places[some], self.values[:, some])


@dataclass(frozen=True)
class Change:
    """A variable's derivative or, if it has a `reference`, its levels.

    Attributes:
        effects: By name, the columns' derivative, or their values at a level. Others are 0.
        reference: All the columns that the variable enters, at its reference level.
    """

    effects: dict[str, Columns]
    reference: Columns | None = None


def design_changes(model: Any, variables: Sequence[str] | str | None) -> list[Change]:
    """The changes of these variables, or of all, in the columns that the model kept."""
    encoder = model.table.encode
    if encoder is None:
        raise GenbootError("This model has no predictions, so no marginal effects. Use apply(fn).")
    known = list(getattr(encoder, "predictors", model.table.terms[model.intercept :]))
    chosen = known if variables is None else np.atleast_1d(variables).tolist()
    for name in chosen:
        if name not in known:
            raise GenbootError(unknown_name("variable", str(name), known))
    if hasattr(encoder, "parsed"):
        from genboot.model.formula.changes import formula_changes

        changes = list(formula_changes(encoder, model.rows, list(dict.fromkeys(chosen))))
    else:
        changes = list(_array_changes(model, chosen))
    changes = _estimable(model, changes) if model.dropped else changes
    if not (changes := [change for change in changes if change.effects]):
        raise GenbootError("The model has no variable with an effect to estimate. Add a predictor.")
    return changes


def _array_changes(model: Any, chosen: list[str]) -> Iterator[Change]:
    for name in dict.fromkeys(chosen):
        place = np.array([model.table.terms.index(name)])
        binary = np.isin(model.table.design[:, place], (0, 1)).all()
        reference = Columns(place, np.zeros((1, 1))) if binary else None
        yield Change({name: Columns(place, np.ones((1, 1)))}, reference)


def _estimable(model: Any, changes: list[Change]) -> list[Change]:
    """Leave out the effects that need a dropped column, as that of an empty cell does."""
    design, present = model.table.design, model.weights > 0
    kept = np.append(~np.isin(model.table.terms, model.dropped), True)
    sizes = np.append(np.maximum(np.abs(design).max(axis=0), 1e-300), 1)
    scaled = design[present] / sizes[:-1]
    scaled -= scaled.mean(axis=0) * (model.intercept or not model.family.has_intercept)
    recipes = np.zeros((len(kept), len(kept)))  # each column, in terms of the kept ones
    recipes[np.flatnonzero(kept)[:-1], :-1] = np.linalg.lstsq(scaled[:, kept[:-1]], scaled)[0]
    gaps = (np.eye(len(kept)) - recipes) / sizes[:, None]

    def needs_dropped(effect: Columns, reference: Columns | None) -> bool:
        parts = [effect, reference.nonzero()] if reference else [effect]
        lost = np.concatenate([part.places[~kept[part.places]] for part in parts])
        moves = [part.values @ gaps[np.ix_(part.places, lost)] for part in parts]
        size = max(np.abs(part.values / sizes[part.places]).max(initial=0) for part in parts)
        return bool((np.abs(moves[0] - sum(moves[1:])) > 1e-5 * size).any())

    def reduced(columns: Columns) -> Columns:
        own = kept[columns.places]
        return Columns((np.cumsum(kept) - 1)[columns.places[own]], columns.values[:, own])

    found, omitted = [], []
    for change in changes:
        effects = {}
        for name, effect in change.effects.items():
            if needs_dropped(effect, change.reference):
                omitted.append(name)
            else:
                effects[name] = reduced(effect)
        found.append(Change(effects, change.reference and reduced(change.reference)))
    if omitted:
        warn(f"Left out the effect of {listed(omitted)}: it needs a term dropped as collinear.")
    return found
