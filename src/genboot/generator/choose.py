"""Which training problem a model gets."""

from collections.abc import Iterator
from importlib import import_module

from genboot.errors import GenbootError
from genboot.generator.problem import TrainingProblem
from genboot.solvers import ExactSolver
from genboot.weights import Plan

_PROBLEMS = (
    ("quantile", "QuantileProblem"),
    ("penalised", "PenalisedProblem"),
    ("expansion", "ExpansionProblem"),
    ("pooled", "PooledProblem"),
    ("smooth", "SmoothProblem"),
    ("proximal", "ProximalProblem"),
    ("proximal", "PenalisedQuantileProblem"),
)


class NoGenerator(GenbootError):
    """No generator can be made or checked, so "auto" solves exactly."""


def training_problems(exact: ExactSolver, plan: Plan) -> Iterator[TrainingProblem]:
    """Those that support this model and plan, from the one whose draws are cheapest."""
    if exact.fit(max(plan.grid)).directions is not None:
        raise NoGenerator(
            "Some terms are infinite in the full data, and a generator gives only finite values. "
            "Use method='exact', or merge the levels that have no events."
        )
    found = False
    for module, name in _PROBLEMS:
        kind = getattr(import_module(f"genboot.generator.{module}"), name)
        if kind.supports(exact, plan):
            found = True
            yield kind(exact, plan)
    if not found:
        what = "this family with this penalty" if exact.model.penalty else "this kind of model"
        raise NoGenerator(f"No generator serves {what}. Use method='exact'.")
