"""Fast resampling inference: the bootstrap, cross-validation and quantile processes.

Names are imported on first use, because the numerical libraries together take seconds to load.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from genboot.errors import GenbootError, GenbootWarning
    from genboot.families import Cox, Huber, Quantile
    from genboot.generator.audit import Audit
    from genboot.generator.generator import Generator
    from genboot.generator.train import train
    from genboot.model.model import Model
    from genboot.model.penalty import ElasticNet
    from genboot.procedures.bootstrap.result import BootstrapResult
    from genboot.procedures.bootstrap.run import bootstrap
    from genboot.procedures.cross_validation import cross_validate
    from genboot.procedures.loading import load
    from genboot.procedures.nested_cross_validation import nested_cross_validate
    from genboot.procedures.quantile_process import quantile_process
    from genboot.procedures.quantile_result import QuantileProcess
    from genboot.procedures.quantity import Statistic
    from genboot.procedures.stability import stability_selection
    from genboot.solvers.solve import solve
    from genboot.weights.schemes import MovingBlock

__version__ = "0.1.0"

_HOMES = {
    "Audit": "generator.audit",
    "BootstrapResult": "procedures.bootstrap.result",
    "Cox": "families",
    "ElasticNet": "model.penalty",
    "GenbootError": "errors",
    "GenbootWarning": "errors",
    "Generator": "generator.generator",
    "Huber": "families",
    "Model": "model.model",
    "MovingBlock": "weights.schemes",
    "Quantile": "families",
    "QuantileProcess": "procedures.quantile_result",
    "Statistic": "procedures.quantity",
    "bootstrap": "procedures.bootstrap.run",
    "cross_validate": "procedures.cross_validation",
    "load": "procedures.loading",
    "nested_cross_validate": "procedures.nested_cross_validation",
    "quantile_process": "procedures.quantile_process",
    "solve": "solvers.solve",
    "stability_selection": "procedures.stability",
    "train": "generator.train",
}
__all__ = [
    "Audit",
    "BootstrapResult",
    "Cox",
    "ElasticNet",
    "GenbootError",
    "GenbootWarning",
    "Generator",
    "Huber",
    "Model",
    "MovingBlock",
    "Quantile",
    "QuantileProcess",
    "Statistic",
    "bootstrap",
    "cross_validate",
    "load",
    "nested_cross_validate",
    "quantile_process",
    "solve",
    "stability_selection",
    "train",
]


def __getattr__(name: str) -> Any:
    if name == "datasets":
        return import_module("genboot.datasets")
    if name not in _HOMES:
        raise AttributeError(f"module 'genboot' has no attribute {name!r}")
    return getattr(import_module(f"genboot.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "datasets"]
