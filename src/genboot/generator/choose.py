"""Which blueprint a model gets, and when its rows are grouped."""

from typing import Any

from genboot.errors import GenbootError, warn
from genboot.generator.blueprint import Blueprint
from genboot.generator.demand import Demand
from genboot.limits import require_count
from genboot.model.checks import PATH_FAMILIES
from genboot.solvers.exact import ExactSolver
from genboot.weights.sampler import Stream, random_stream
from genboot.weights.subgroups import Subgroups, make_subgroups

MAX_CURVATURE_ENTRIES = 2**25
_LEAST_ROWS_A_GROUP = 16


def blueprint_for(exact: ExactSolver, demand: Demand) -> Blueprint:
    """The blueprint for this model. Each is imported only when a job needs it."""
    model = exact.model
    if exact.fit(demand.grid.max()).directions is not None:
        raise GenbootError(
            "Some terms are infinite in the full data, and a generator gives only finite values. "
            "Use method='exact', or merge the levels that have no events."
        )
    if not model.family.smooth:
        from genboot.generator.quantile import QuantileBlueprint

        return QuantileBlueprint(exact, demand)
    if model.penalty is not None and model.family.name in PATH_FAMILIES:
        from genboot.generator.penalised import PenalisedBlueprint

        return PenalisedBlueprint(exact, demand)
    if demand.subgroups and _expands_by_group(exact, demand, demand.subgroups.units.count):
        from genboot.generator.grouped import GroupedBlueprint

        return GroupedBlueprint(exact, demand)
    from genboot.generator.smooth import SmoothBlueprint

    return SmoothBlueprint(exact, demand)


def requested_groups(exact: ExactSolver, demand: Demand, n_subgroups: Any) -> Demand:
    """Apply an `n_subgroups` that is a number. "auto" and None leave the demand as it is."""
    if n_subgroups is None or (isinstance(n_subgroups, str) and n_subgroups == "auto"):
        return demand
    count = require_count("n_subgroups", n_subgroups, len(exact.model.terms) + 1)
    if not demand.sampler.scheme.exchangeable:
        raise GenbootError(f"Subgroups cannot be used with {demand.sampler.scheme.name} weights.")
    groups = _groups(exact, demand, count)
    if abs(groups.se_ratio - 1) > 0.02:
        warn(
            f"With {groups.units.count} subgroups, a standard error is {groups.se_ratio:.2f} times "
            "its row-level value. Use more subgroups, or n_subgroups='auto'."
        )
    return demand.grouped(groups)


def automatic_count(exact: ExactSolver, demand: Demand) -> int | None:
    """How many groups `n_subgroups="auto"` would start from, or None where it keeps the rows."""
    model, sampler = exact.model, demand.sampler
    count = max(1024, 16 * len(model.terms), 3 * len(sampler.units.sizes))
    count = min(count, sampler.units.count)
    possible = sampler.scheme.exchangeable and not sampler.units.repeated
    large = len(model.rows) >= _LEAST_ROWS_A_GROUP * max(count, 1024)
    return count if possible and large and _expands_by_group(exact, demand, count) else None


def automatic_groups(exact: ExactSolver, demand: Demand) -> Demand:
    """Group large data for a generator, if the groups can be made to match the rows."""
    count = automatic_count(exact, demand)
    while count and _expands_by_group(exact, demand, count):
        if (groups := _groups(exact, demand, count)).faithful:
            return demand.grouped(groups)
        count *= 4
    return demand


def _expands_by_group(exact: ExactSolver, demand: Demand, count: int) -> bool:
    model = exact.model
    by_row = model.family.smooth and model.family.name != "cox" and model.penalty is None
    fits = count * len(model.terms) ** 2 <= MAX_CURVATURE_ENTRIES
    return by_row and fits and 2 * count <= len(model.rows) and len(demand.grid) == 1


def _groups(exact: ExactSolver, demand: Demand, count: int) -> Subgroups:
    influence = exact.fit(demand.grid[len(demand.grid) // 2]).influence
    rng = random_stream(demand.sampler.seed, Stream.GROUPS)
    return make_subgroups(exact.model.units, count, influence() if influence else None, rng)
