"""`gb.load`."""

import os
from importlib import import_module
from typing import Any

from genboot import storage
from genboot.errors import GenbootError
from genboot.model.fingerprint import PREFIX
from genboot.model.format_1 import saved_model
from genboot.model.model import Model

# What a file's "kind" opens as. Each class has `unpacked(model, description, arrays)`.
_KINDS = {
    "generator": ("generator.generator", "Generator"),
    "bootstrap": ("procedures.bootstrap.result", "BootstrapResult"),
    "quantile process": ("procedures.quantile_result", "QuantileProcess"),
    "cross-validation": ("procedures.curve", "CrossValidationResult"),
    "nested cross-validation": ("procedures.nested_cross_validation", "NestedResult"),
    "stability selection": ("procedures.stability", "StabilityResult"),
}


def load(path: str | os.PathLike[str], model: Model | None = None) -> Any:
    """Open a saved generator or result. Opening runs no code from the file.

    Args:
        path: What `save` wrote.
        model: The same model on the same data. A generator needs it. A result opens without it,
            but can then give only what follows from its draws.
    """
    description, arrays = storage.read(path)
    if description["kind"] not in _KINDS:
        raise GenbootError(f"{path} holds a {description['kind']!r}. Upgrade genboot to open it.")
    if model is None and description["kind"] == "generator":
        raise GenbootError(
            "A generator holds no data, so it needs its model: gb.load(path, model)."
        )
    if model is not None and not isinstance(model, Model):
        raise GenbootError(f"Expected a gb.Model, not {type(model).__name__}.")
    if model is not None:
        model = _matching(model, description["fingerprint"], path)
    module, name = _KINDS[description["kind"]]
    return getattr(import_module(f"genboot.{module}"), name).unpacked(model, description, arrays)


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
