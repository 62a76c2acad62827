"""Which exact solver a model gets. Each is imported only when a job needs it."""

from genboot.errors import GenbootError
from genboot.model.checks import PATH_FAMILIES
from genboot.model.model import Model
from genboot.solvers.exact import ExactSolver


def exact_solver(model: Model) -> ExactSolver:
    """The exact solver for this model."""
    if not isinstance(model, Model):
        raise GenbootError(f"Expected a gb.Model, not {type(model).__name__}.")
    if not model.family.smooth:
        from genboot.solvers.quantile import QuantileSolver

        return QuantileSolver(model)
    if model.penalty is not None and model.family.name in PATH_FAMILIES:
        from genboot.solvers.penalised import PenalisedSolver

        return PenalisedSolver(model)
    from genboot.solvers.smooth.solver import SmoothSolver

    return SmoothSolver(model)


def required_value(solver: ExactSolver) -> float:
    """The model's own λ or η, for a job that fits at one value."""
    if (value := solver.own_value) is None:
        raise GenbootError(
            "This penalised model has no lam. Give one, as in model.replace(lam=0.1), or choose "
            "it with gb.cross_validate."
        )
    return value
