"""What the results of cross-validation, its nested form and stability selection share."""

import textwrap
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from genboot.arrays import Array
from genboot.generator.audit import Audit
from genboot.model.model import Model
from genboot.procedures.runner import Runner
from genboot.result import Packed, Result

if TYPE_CHECKING:  # a dataclass's field would resolve a lazy import
    from genboot.generator.generator import Generator


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TuningResult(Result):
    """How a job on folds was run, and its saved file.

    Attributes:
        method: "exact" or "generator", as used.
        audit: The generator's audit, or None if the solver was exact.
        seed: Repeats the run when given as `rng`.
        terms: The model's terms.
        generator: The generator that was used, if one was. A saved file does not keep it.
    """

    method: str
    audit: Audit | None
    seed: int
    terms: list[str]
    generator: Generator | None = field(default=None, metadata={"saved": False})
    _model: Model | None = field(default=None, metadata={"saved": False})
    _facts: dict[str, str]
    _fingerprint: str | None = None

    @staticmethod
    def _run(runner: Runner, facts: dict[str, str]) -> dict[str, Any]:
        """The fields above, for a job that has just run."""
        model = runner.exact.model
        described = model.replace(lam=None).facts() | facts | runner.facts()
        described["Family"] = model.family.describe(runner.plan.grid.eta[:1])
        described["Model"] = textwrap.shorten(described["Model"], 220, placeholder=" …")
        return {
            "method": runner.method,
            "audit": runner.audit,
            "seed": runner.plan.sampler.seed,
            "terms": model.terms,
            "generator": runner.generator,
            "_model": model,
            "_facts": described,
        }

    def packed(self) -> Packed:
        fingerprint = self._model.fingerprint() if self._model else self._fingerprint
        stamped = replace(self, _fingerprint=fingerprint)
        saved = {
            f.name: getattr(stamped, f.name) for f in fields(self) if f.metadata.get("saved", 1)
        }
        arrays = {name: saved.pop(name) for name in list(saved) if type(saved[name]) is np.ndarray}
        saved["audit"] = self.audit.describe() if self.audit else None
        return {"fingerprint": fingerprint, "fields": saved}, arrays

    @classmethod
    def unpacked(
        cls, model: Model | None, description: dict[str, Any], arrays: dict[str, Array]
    ) -> Self:
        """The inverse of `packed`."""
        saved = description["fields"] | arrays
        return cls(
            **saved | {"audit": saved["audit"] and Audit.restored(saved["audit"])}, _model=model
        )
