"""Several models as one, whose terms are theirs side by side."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.families import Family
from genboot.model.model import Model
from genboot.model.source import Source, Table
from genboot.model.union import Union


@dataclass(frozen=True, kw_only=True)
class Several(Family, register=False):
    """What holds for all the models' families."""

    names: tuple[str, ...]
    smooth: bool  # type: ignore[misc]
    can_diverge: bool  # type: ignore[misc]
    binary: bool  # type: ignore[misc]
    has_null: bool = field(default=True, compare=False)  # type: ignore[misc]

    name = "several"
    separable = False

    def describe(self, eta: Array) -> str:
        return ", ".join(self.names)

    def cautions(self, model: Any) -> list[str]:
        parts = model.source.models.values()
        weak = [note for part in parts if part.first_stage for note in part.first_stage.cautions()]
        return weak + [note for part in parts for note in part.family.cautions(part)]


class SeveralSource(Source):
    """The union of the models' rows."""

    def __init__(self, models: dict[str, Model]) -> None:
        self.models, self.union = models, Union.of(list(models.values()))
        self.description = "; ".join(f"{k}: {m.source.description}" for k, m in models.items())
        self.index, self.complete = None, np.zeros(self.union.n_data_rows, bool)
        self.complete[self.union.rows] = True

    def table(self, rows: Array, allow_intercept: bool, penalised: bool) -> Table:
        terms = [f"{name}: {term}" for name, model in self.models.items() for term in model.terms]
        return Table(terms, minimised=False)

    def identity(self) -> list[Any]:
        return [[name, model.fingerprint(), model.lam] for name, model in self.models.items()]


def as_model(model: Any) -> Any:
    """Join a mapping of named models. Anything else is returned as it is."""
    if not isinstance(model, Mapping):
        return model
    if not model or not all(isinstance(part, Model) for part in model.values()):
        raise GenbootError('Several models go in a dict, such as {"first": gb.Model(...), ...}.')
    source = SeveralSource({str(name): part for name, part in model.items()})
    families = [part.family for part in model.values()]
    family = Several(
        names=tuple(f.describe(np.array([f.eta] if f.eta else [])) for f in families),
        smooth=all(part.family.smooth and part.penalty is None for part in model.values()),
        can_diverge=any(family.can_diverge for family in families),
        binary=all(family.binary or family.has_baseline for family in families),
        has_null=any(family.has_null for family in families),
    )
    places = source.union.rows.searchsorted(np.arange(len(source.complete)))
    design = {
        role: column.iloc[places.clip(max=len(column) - 1)].reset_index(drop=True)
        for role, column in source.union.design.items()
    }
    return Model._from(source, {"family": family, **design})
