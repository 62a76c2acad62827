"""When a plan's weights are drawn for subgroups of rows."""

from typing import Any

from genboot.errors import GenbootError, warn
from genboot.limits import require_count
from genboot.solvers import ExactSolver
from genboot.weights import Plan, Stream, random_stream
from genboot.weights.subgroups import Subgroups, make_subgroups

_LEAST_ROWS_A_GROUP = 16


def requested_groups(exact: ExactSolver, plan: Plan, n_subgroups: Any) -> Plan:
    """Apply an `n_subgroups` that is a number. "auto" and None leave the plan as it is."""
    if n_subgroups is None or (isinstance(n_subgroups, str) and n_subgroups == "auto"):
        return plan
    count = require_count("n_subgroups", n_subgroups, len(exact.model.terms) + 1)
    if not plan.sampler.scheme.exchangeable:
        raise GenbootError(
            f"Subgroups cannot be used with {plan.sampler.scheme.name} weights. Leave them out."
        )
    groups = _groups(exact, plan, count)
    if abs(groups.se_ratio - 1) > 0.02:
        warn(
            f"With {groups.units.count} subgroups, a standard error is {groups.se_ratio:.2f} times "
            "its row-level value. Use more subgroups, or n_subgroups='auto'."
        )
    return plan.grouped(groups)


def automatic_counts(exact: ExactSolver, plan: Plan) -> list[int]:
    """The numbers of groups that `n_subgroups="auto"` would try, in turn."""
    model, sampler = exact.model, plan.sampler
    first = max(1024, 16 * len(model.terms), 3 * len(sampler.units.sizes))
    first = min(first, sampler.units.count)
    large = len(model.rows) >= _LEAST_ROWS_A_GROUP * max(first, 1024)
    if not large or not sampler.scheme.exchangeable or sampler.units.repeated:
        return []
    counts = (first * 4**k for k in range(8) if 2 * first * 4**k <= len(model.rows))
    if exact.prefers_subgroups:
        return list(counts)
    from genboot.generator.expansion import ExpansionProblem

    return [count for count in counts if ExpansionProblem.supports(exact, plan, count)]


def automatic_groups(exact: ExactSolver, plan: Plan) -> Plan:
    """Group large data, if the groups can be made to match the rows."""
    for count in automatic_counts(exact, plan):
        if (groups := _groups(exact, plan, count)).faithful:
            return plan.grouped(groups)
    return plan


def _groups(exact: ExactSolver, plan: Plan, count: int) -> Subgroups:
    scores = exact.balancing_scores(plan.grid[len(plan.grid) // 2])
    rng = random_stream(plan.sampler.seed, Stream.GROUPS)
    return make_subgroups(exact.model.units, count, scores, rng)
