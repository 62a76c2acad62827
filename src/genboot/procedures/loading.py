"""`gb.load`."""

import os
from pkgutil import resolve_name
from typing import Any

from genboot import storage
from genboot.errors import GenbootError
from genboot.model.fingerprint import PREFIX
from genboot.model.format_1 import saved_model
from genboot.model.model import Model
from genboot.model.several import as_model

# What opens each `Result.kind`. It is imported only when it is needed.
_OPENERS = {
    "generator": "train:unpacked",
    "bootstrap": "bootstrap.result:BootstrapResult.unpacked",
    "wild bootstrap": "testing.wild:unpacked",
    "permutation test": "testing.result:PermutationResult.unpacked",
    "quantile process": "quantiles.result:QuantileProcess.unpacked",
    "cross-validation": "cross_validation.result:CrossValidationResult.unpacked",
    "nested cross-validation": "cross_validation.nested:NestedResult.unpacked",
    "stability selection": "cross_validation.stability:StabilityResult.unpacked",
    "validation": "validation.result:ValidationResult.unpacked",
}


def load(path: str | os.PathLike[str], model: Model | None = None) -> Any:
    """Open a saved generator or result. Opening runs no code from the file.

    Args:
        path: What `save` wrote.
        model: The same model on the same data. A generator needs it. A result opens without it,
            but can then give only what follows from its draws.
    """
    (description, arrays), model = storage.read(path), as_model(model)
    if description["kind"] not in _OPENERS:
        raise GenbootError(f"{path} holds a {description['kind']!r}. Upgrade genboot to open it.")
    if model is None and description["kind"] == "generator":
        raise GenbootError(
            "A generator holds no data, so it needs its model: gb.load(path, model)."
        )
    if model is not None and not isinstance(model, Model):
        raise GenbootError(f"Expected a model, not {type(model).__name__}. Make one with gb.Model.")
    if model is not None:
        model = _matching(model, description["fingerprint"], path)
    opener = resolve_name(f"genboot.procedures.{_OPENERS[description['kind']]}")
    return opener(model, description, arrays)


def _matching(model: Model, fingerprint: str, path: object) -> Model:
    """The model that the file was made from, or a refusal."""
    current = fingerprint.startswith(PREFIX)
    if model.fingerprint() == fingerprint:
        return model
    if not current and (saved := saved_model(model, fingerprint)):
        return saved
    older = (
        " If they are, this file of format 1 comes from another processor, or its formula meant "
        "something else then: the changelog says how to write it now."
    )
    raise GenbootError(
        f"{path} was made from other data or another model: the fingerprints differ. The rows, "
        f"their order, the formula, the family and the weights must all be the same."
        f"{older * (not current)} A result also opens without its model: gb.load(path)."
    )
