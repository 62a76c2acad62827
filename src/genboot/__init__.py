"""Fast resampling inference: bootstrap intervals, tests, validation and quantile processes.

Names are imported on first use, because the numerical libraries together take seconds to load.
"""

lazy import genboot.datasets as datasets
lazy from genboot.errors import GenbootError, GenbootWarning
lazy from genboot.families import Cox, Huber, Quantile, Tweedie
lazy from genboot.generator.audit import Audit
lazy from genboot.generator.generator import Generator
lazy from genboot.model.model import Model
lazy from genboot.model.statistic.kaplan_meier import kaplan_meier
lazy from genboot.penalties import ElasticNet, GroupLasso, Penalty, Roughness
lazy from genboot.procedures.bootstrap.result import BootstrapResult
lazy from genboot.procedures.bootstrap.run import bootstrap
lazy from genboot.procedures.cross_validation.nested import nested_cross_validate
lazy from genboot.procedures.cross_validation.run import cross_validate
lazy from genboot.procedures.cross_validation.stability import stability_selection
lazy from genboot.procedures.loading import load
lazy from genboot.procedures.quantiles.result import QuantileProcess
lazy from genboot.procedures.quantiles.run import quantile_process
lazy from genboot.procedures.quantity import Statistic
lazy from genboot.procedures.testing.permutation import permutation_test
lazy from genboot.procedures.testing.result import PermutationResult, WildResult
lazy from genboot.procedures.testing.wild import wild_bootstrap
lazy from genboot.procedures.train import train
lazy from genboot.procedures.validation.run import validate
lazy from genboot.solvers.solve import solve
lazy from genboot.solvers.stages.fitted import Fitted, inverse_probability
lazy from genboot.weights.replicates import ReplicateWeights
lazy from genboot.weights.schemes import MovingBlock

__version__ = "0.2.0"
__all__ = [
    "Audit",
    "BootstrapResult",
    "Cox",
    "ElasticNet",
    "Fitted",
    "GenbootError",
    "GenbootWarning",
    "Generator",
    "GroupLasso",
    "Huber",
    "Model",
    "MovingBlock",
    "Penalty",
    "PermutationResult",
    "Quantile",
    "QuantileProcess",
    "ReplicateWeights",
    "Roughness",
    "Statistic",
    "Tweedie",
    "WildResult",
    "bootstrap",
    "cross_validate",
    "datasets",
    "inverse_probability",
    "kaplan_meier",
    "load",
    "nested_cross_validate",
    "permutation_test",
    "quantile_process",
    "solve",
    "stability_selection",
    "train",
    "validate",
    "wild_bootstrap",
]
