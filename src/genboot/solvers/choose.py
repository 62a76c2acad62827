"""Which exact solver a model gets."""

from importlib import import_module
from operator import attrgetter

from genboot.errors import GenbootError
from genboot.limits import MAX_UNPENALISED_TERMS
from genboot.model.model import Model
from genboot.solvers.exact import ExactSolver

# From the cheapest. Importing one takes time, so each waits for a model that has what it needs.
_SOLVERS = (
    ("stages.staged", "StagedSolver", "stages"),
    ("stages.several", "SeveralSolver"),
    ("statistic", "StatisticSolver"),
    ("within.least_squares", "LeastSquaresSolver", "absorbed", "table.instruments"),
    ("within.poisson", "AbsorbedPoissonSolver", "absorbed"),
    ("quantile", "QuantileSolver"),
    ("penalised", "PenalisedSolver", "penalty"),
    ("penalised_quantile", "PenalisedQuantileSolver", "penalty"),
    ("vector", "LevelsVectorSolver", "family.vector"),
    ("vector", "VectorSolver", "family.vector"),
    ("vector", "ProximalVectorSolver", "family.vector"),
    ("levels.solver", "LevelsSolver"),
    ("smooth.solver", "SmoothSolver"),
    ("random_intercept", "RandomInterceptSolver"),
    ("proximal.solver", "ProximalSolver"),
)


def exact_solver(model: Model) -> ExactSolver:
    """The cheapest exact solver that supports this model. Every other model is refused here."""
    if not isinstance(model, Model):
        raise GenbootError(f"Expected a model, not {type(model).__name__}. Make one with gb.Model.")
    for module, name, *needs in _SOLVERS:
        if needs and not any(attrgetter(need)(model) for need in needs):
            continue
        kind = getattr(import_module(f"genboot.solvers.{module}"), name)
        if kind.supports(model):
            return kind(model)
    penalty = f"the penalty {model.penalty.name!r}" if model.penalty else "no penalty"
    most = f"{MAX_UNPENALISED_TERMS:,} terms"
    alternatives = (
        "A loss that is not smooth must be gb.Quantile's own, with at most a lasso, ridge or "
        f"elastic net. A smooth loss takes any penalty. Both take up to {most}. For more, use a "
        "smooth loss with a ridge, or the lasso or elastic net with the Gaussian, binomial or "
        "Poisson family."
    )
    if model.groups:
        alternatives = "With a random intercept, leave the penalty out."
    raise GenbootError(
        f"No solver takes the {model.family.name} family with {penalty} and {len(model.terms):,} "
        f"terms. {alternatives}"
    )
