"""What cross-validation, its nested form and stability selection share."""

import os
import textwrap
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from genboot import storage
from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.generator.audit import Audit
from genboot.generator.demand import Demand
from genboot.model.model import Model
from genboot.model.penalty import checked_lambdas
from genboot.procedures.engine import Engine, choose_engine
from genboot.report.summary import Summary
from genboot.solvers.exact import ExactSolver
from genboot.solvers.grids import GRID_SIZE

if TYPE_CHECKING:
    from genboot.generator.generator import Generator


def given_lambdas(exact: ExactSolver, lambdas: Any, method: Any) -> Array | None:
    """The user's grid in descending order, or else a supplied generator's, or else None."""
    if lambdas is None:
        blueprint = getattr(method, "blueprint", None)
        if blueprint is None or exact.model.penalty is None:
            return None
        grid = blueprint.demand.grid
        lambdas = grid if len(grid) > 2 else blueprint.span.spread(GRID_SIZE)
    if exact.model.penalty is None:
        raise GenbootError("lambdas needs a model with a penalty, such as penalty='lasso'.")
    if not len(grid := np.unique(checked_lambdas(lambdas))):
        raise GenbootError("lambdas cannot be empty.")
    return grid[::-1].copy()


def fold_engine(
    exact: ExactSolver,
    demand: Demand,
    n_resamples: int,
    method: Any,
    n_jobs: int | None,
    progress: bool | None,
) -> Engine:
    """The engine for a job on folds.

    "auto" is exact. An exact path reuses each fit for the next λ, while a network starts afresh,
    and a network cannot tell when a fold takes away a whole level.
    """
    method = "exact" if isinstance(method, str) and method == "auto" else method
    count = max(n_resamples, 1)
    return choose_engine(exact, demand, count, method=method, n_jobs=n_jobs, progress=progress)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TuningResult:
    """How a job on folds was run, and its saved file.

    Attributes:
        method: "exact" or "generator", as used.
        audit: The generator's audit, or None if the solver was exact.
        seed: Repeats the run when given as `rng`.
        terms: The model's terms.
        generator: The generator that was used, if one was. A saved file does not keep it.
    """

    kind: ClassVar[str]

    method: str
    audit: Audit | None
    seed: int
    terms: list[str]
    generator: "Generator | None" = field(default=None, metadata={"saved": False})
    _model: Model | None = field(default=None, metadata={"saved": False})
    _facts: dict[str, str]
    _fingerprint: str | None = None

    @staticmethod
    def _run(engine: Engine, facts: dict[str, str]) -> dict[str, Any]:
        """The fields above, for a job that has just run."""
        model = engine.exact.model
        described = model.replace(lam=None).facts() | facts | engine.facts()
        described["Model"] = textwrap.shorten(described["Model"], 220, placeholder=" …")
        return {
            "method": engine.method,
            "audit": engine.audit,
            "seed": engine.demand.sampler.seed,
            "terms": model.terms,
            "generator": engine.generator,
            "_model": model,
            "_facts": described,
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result to a file, which holds no data rows. `load` opens it."""
        storage.save(path, *self.packed())

    def packed(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """A description and arrays, for `unpacked`."""
        fingerprint = self._model.fingerprint() if self._model else self._fingerprint
        stamped = replace(self, _fingerprint=fingerprint)
        saved = {
            f.name: getattr(stamped, f.name) for f in fields(self) if f.metadata.get("saved", 1)
        }
        arrays = {name: saved.pop(name) for name in list(saved) if type(saved[name]) is np.ndarray}
        saved["audit"] = self.audit.describe() if self.audit else None
        return {"kind": self.kind, "fingerprint": fingerprint, "fields": saved}, arrays

    @classmethod
    def unpacked(
        cls, model: Model | None, description: dict[str, Any], arrays: dict[str, Array]
    ) -> Self:
        """The inverse of `packed`."""
        saved = description["fields"] | arrays
        return cls(
            **saved | {"audit": saved["audit"] and Audit.restored(saved["audit"])}, _model=model
        )

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def summary(self) -> Summary:
        raise NotImplementedError
