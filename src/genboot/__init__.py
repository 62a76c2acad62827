"""Fast resampling inference: the bootstrap, cross-validation and quantile processes.

Names are imported on first use, because the numerical libraries together take seconds to load.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# ruff: noqa: F401
if TYPE_CHECKING:
    from genboot.errors import GenbootError, GenbootWarning
    from genboot.families import Cox, Huber, Quantile, Tweedie
    from genboot.generator.audit import Audit
    from genboot.generator.generator import Generator
    from genboot.model.model import Model
    from genboot.model.statistic.kaplan_meier import kaplan_meier
    from genboot.penalties import ElasticNet, GroupLasso, Penalty, Roughness
    from genboot.procedures.bootstrap.result import BootstrapResult
    from genboot.procedures.bootstrap.run import bootstrap
    from genboot.procedures.cross_validation.nested import nested_cross_validate
    from genboot.procedures.cross_validation.run import cross_validate
    from genboot.procedures.cross_validation.stability import stability_selection
    from genboot.procedures.loading import load
    from genboot.procedures.quantiles.result import QuantileProcess
    from genboot.procedures.quantiles.run import quantile_process
    from genboot.procedures.quantity import Statistic
    from genboot.procedures.testing.permutation import permutation_test
    from genboot.procedures.testing.result import PermutationResult, WildResult
    from genboot.procedures.testing.wild import wild_bootstrap
    from genboot.procedures.train import train
    from genboot.procedures.validation.run import validate
    from genboot.solvers.solve import solve
    from genboot.solvers.stages.fitted import Fitted, inverse_probability
    from genboot.weights.replicates import ReplicateWeights
    from genboot.weights.schemes import MovingBlock

__version__ = "0.1.0"

_HOMES = {
    "Audit": "generator.audit",
    "BootstrapResult": "procedures.bootstrap.result",
    "Cox": "families",
    "ElasticNet": "penalties",
    "GenbootError": "errors",
    "GenbootWarning": "errors",
    "Fitted": "solvers.stages.fitted",
    "Generator": "generator.generator",
    "GroupLasso": "penalties",
    "Huber": "families",
    "Model": "model.model",
    "MovingBlock": "weights.schemes",
    "Penalty": "penalties",
    "PermutationResult": "procedures.testing.result",
    "Quantile": "families",
    "QuantileProcess": "procedures.quantiles.result",
    "ReplicateWeights": "weights.replicates",
    "Roughness": "penalties",
    "Statistic": "procedures.quantity",
    "WildResult": "procedures.testing.result",
    "Tweedie": "families",
    "bootstrap": "procedures.bootstrap.run",
    "cross_validate": "procedures.cross_validation.run",
    "inverse_probability": "solvers.stages.fitted",
    "kaplan_meier": "model.statistic.kaplan_meier",
    "load": "procedures.loading",
    "nested_cross_validate": "procedures.cross_validation.nested",
    "permutation_test": "procedures.testing.permutation",
    "quantile_process": "procedures.quantiles.run",
    "solve": "solvers.solve",
    "stability_selection": "procedures.cross_validation.stability",
    "train": "procedures.train",
    "validate": "procedures.validation.run",
    "wild_bootstrap": "procedures.testing.wild",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "datasets":
        return import_module("genboot.datasets")
    if name not in _HOMES:
        raise AttributeError(f"module 'genboot' has no attribute {name!r}")
    return getattr(import_module(f"genboot.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "datasets"]
