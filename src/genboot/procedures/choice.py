"""The choice between the exact solver and a generator, from costs and audits and never a clock."""

from dataclasses import replace
from math import inf
from typing import Any

from genboot.errors import GenbootError, warn
from genboot.generator.choose import NoGenerator, training_problems
from genboot.generator.problem import TrainingProblem
from genboot.limits import require_choice
from genboot.procedures.runner import Runner
from genboot.procedures.subgroups import automatic_counts, automatic_groups, requested_groups
from genboot.solvers import ExactSolver
from genboot.weights import Plan
lazy from genboot.generator.generator import Generator

_MOST_TRAINING_SHARE = 0.2  # of the exact cost, which is lost if no generator passes
_COMPILING = 1.5  # the cost of setting training up


def choose_runner(
    exact: ExactSolver,
    plan: Plan,
    method: Any = "auto",
    n_subgroups: Any = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Runner:
    """Settle a procedure's `method` and `n_subgroups`."""
    if not isinstance(method, str):
        plan, generator = _supplied(exact, plan, method, n_subgroups)
    else:
        require_choice("method", method, ("auto", "exact", "generator"))
        plan = requested_groups(exact, plan, n_subgroups)
        if method == n_subgroups == "auto" and exact.prefers_subgroups:
            plan = automatic_groups(exact, plan)
        runner = Runner(exact, plan, None, None, n_jobs, progress)
        if method != "generator":
            return _cheaper(runner, n_subgroups == "auto") if method == "auto" else runner
        if n_subgroups == "auto":
            plan = automatic_groups(exact, plan)
        generator = _trained(exact, plan, progress)
    if not generator.audit.passed:
        warn(f"The generator's audit {generator.audit}. Use method='auto' or 'exact'.")
    elif exact.failure_likely(plan.sampler, max(plan.n_resamples, 1), plan.n_inner):
        warn(
            "Some resamples may lose a level, or all of its events, and the generator returns "
            "finite values for those too. Use method='auto' or 'exact' to have them counted."
        )
    return Runner(exact, plan, generator, None, n_jobs, progress)


def _cheaper(runner: Runner, may_group: bool) -> Runner:
    """A generator, if it is cheaper and safe. Otherwise the exact runner that was given."""
    exact, plan = runner.exact, runner.plan
    budget = exact.cost(plan)
    # On folds an exact path reuses each fit, and a network cannot tell when a level is left out.
    if budget < exact.least_training_cost or plan.folds or plan.sampler.matrix is not None:
        return runner
    from genboot.generator.expansion import ExpansionProblem

    try:
        problem = next(training_problems(exact, plan))
        if counts := may_group and automatic_counts(exact, plan):
            problem = ExpansionProblem(exact, plan, counts[0])
        if not _worth_trying(problem, budget):
            return runner
        if exact.failure_likely(plan.sampler, plan.n_resamples, plan.n_inner):
            return runner
        grouped = automatic_groups(exact, plan) if counts else plan
        if not _worth_trying(problem := next(training_problems(exact, grouped)), budget):
            return runner
        training = min(
            _MOST_TRAINING_SHARE * budget - problem.training_cost(), budget - problem.cost(plan)
        )
        generator = _trained(exact, grouped, runner.progress, training - _COMPILING)
    except NoGenerator:
        return runner
    chosen = replace(runner, plan=grouped, generator=generator, fallback=plan)
    return chosen if generator.audit.passed else runner


def _worth_trying(problem: TrainingProblem, budget: float) -> bool:
    """An expansion over subgroups seldom fails. Any other may put only so much at risk."""
    safe = problem.by_rows or problem.reads_data
    return problem.cost(problem.plan) < budget and (
        safe or problem.training_cost() < _MOST_TRAINING_SHARE * budget
    )


def _trained(
    exact: ExactSolver, plan: Plan, progress: bool | None, budget: float = inf
) -> Generator:
    from genboot.generator.generator import Generator
    from genboot.generator.training import Schedule

    schedule = Schedule(always=False, progress=progress, budget=budget)
    return Generator.trained(exact, plan, "anchored", schedule)


def _supplied(
    exact: ExactSolver, plan: Plan, generator: Any, n_subgroups: Any
) -> tuple[Plan, Generator]:
    from genboot.generator.generator import Generator

    if not isinstance(generator, Generator):
        raise GenbootError(
            f"method must be a name or a generator, not {type(generator).__name__}. Use 'auto', "
            "'exact', 'generator' or the result of gb.train."
        )
    model = exact.model
    if generator.model is not model and generator.model.fingerprint() != model.fingerprint():
        raise GenbootError(
            "This generator was trained on other data or another model. Use its own, which is "
            "generator.model, or train one for this model."
        )
    groups = generator.problem.plan.subgroups
    if groups is None:
        plan = requested_groups(exact, plan, n_subgroups)
    elif n_subgroups in ("auto", groups.units.count) and plan.sampler.scheme.exchangeable:
        plan = plan.grouped(groups)
    else:
        raise GenbootError(
            f"This generator serves only weights drawn for its own {groups.units.count} subgroups. "
            "Train one with n_subgroups=None for row weights."
        )
    return plan, generator.audited_on(plan)
