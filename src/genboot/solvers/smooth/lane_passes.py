"""A pass over the rows for 32 replicates at once, as the loops of `glm_kernel` call it.

Each kind of loss has a tuple that holds its data and its room to work, since kernels that allocate
nothing compile much sooner. Numba compiles only the pass for the tuple that it is given.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload, register_jitable

from genboot.arrays import Array, aligned_empty
from genboot.families.losses import LinearLosses
from genboot.families.partial_likelihood import EventSets, PartialLikelihood
from genboot.lanes import WIDTH, any_of, as_lanes, exp, filled, where
from genboot.solvers.smooth.closed_forms import code_of, slope_and_curvature
from genboot.solvers.smooth.objective import Objective
from genboot.solvers.smooth.vector_pass import VectorTerms, vector_pass

_OPTIONS: Any = {"_nrt": False, "error_model": "numpy"}
_CHUNK = 1024  # rows that are summed in float32
_MOST_COX_ROWS = 4096  # past this, a risk set's running sum needs more than float32
_WIDEST = 50.0  # of a Cox model's linear predictors, for `exp` in float32


class LinearRows(NamedTuple):
    """`places` lists the rows that some replicate of the block has, and `table` their weights."""

    design: Array
    linear: Array
    own: Array
    places: Array
    table: Array
    work: Array
    keeps_all: bool
    response: Array
    code: int
    eta: float
    totals: Array

    @staticmethod
    def supports(losses: Any) -> bool:
        return isinstance(losses, LinearLosses) and code_of(losses.family) is not None

    @classmethod
    def of(cls, objective: Objective) -> LinearRows:
        losses, totals = objective.losses, np.empty((len(objective.centre), WIDTH))
        code, response = code_of(losses.family), _singles(losses.response)
        return cls(*_shared(objective, 8), False, response, code or 0, float(objective.eta), totals)


class CoxRows(NamedTuple):
    """Its rows are sorted, and `order` gives their places in the data."""

    design: Array
    linear: Array
    own: Array
    places: Array
    table: Array
    work: Array
    keeps_all: bool
    order: Array
    sets: EventSets

    @staticmethod
    def supports(losses: Any) -> bool:
        fits = type(losses) is PartialLikelihood and len(losses.linear) <= _MOST_COX_ROWS
        return fits and np.abs(losses.linear).max() < _WIDEST / 2

    @classmethod
    def of(cls, objective: Objective) -> CoxRows:
        order, sets = objective.losses.order, objective.losses.sets
        size = 2 * len(order) + 2 * len(sets.tree.parents)
        return cls(*_shared(objective, size), True, order.astype(np.uint32), sets)


class VectorRows(NamedTuple):
    """`linear` has a column for each predictor."""

    design: Array
    linear: Array
    own: Array
    places: Array
    table: Array
    work: Array
    keeps_all: bool
    terms: VectorTerms

    @staticmethod
    def supports(losses: Any) -> bool:
        return VectorTerms.supports(losses)

    @classmethod
    def of(cls, objective: Objective) -> VectorRows:
        size = objective.losses.linear.shape[1]
        return cls(*_shared(objective, size), False, VectorTerms.of(objective.losses))


def rows_kind(objective: Objective) -> Any:
    """The tuple that serves this objective, or None."""
    kinds = () if objective.penalty else (LinearRows, CoxRows, VectorRows)
    return next((kind for kind in kinds if kind.supports(objective.losses)), None)


def _singles(array: Array) -> Array:
    return np.require(array, np.float32, ["C", "W"])


def _shared(objective: Objective, size: int) -> tuple[Array, Array, Array, Array, Array, Array]:
    losses, n = objective.losses, len(objective.weights)
    design, linear, own = map(_singles, (losses.design, losses.linear, objective.weights))
    table, work = (aligned_empty((length, WIDTH), np.float32) for length in (n + 3, size))
    return design, linear, own, np.empty(n + 3, np.uint32), table, work


@register_jitable(**_OPTIONS)
def load(rows: Any, weights: Array, first: int) -> int:
    """Put a block's weights into `table`, for the `places` that it holds. Returns their count."""
    own, places, table = rows.own, rows.places, rows.table
    loaded, count, last = as_lanes(table), 0, len(weights) - 1
    total, whole = filled(0), 0.0
    for i in range(len(own)):
        for lane in range(WIDTH):
            table[count, lane] = weights[np.uint64(min(first + lane, last)), i]
        loaded[count] *= own[i]
        places[count] = i
        total += loaded[count]
        whole += own[i]
        count += any_of(loaded[count]) or rows.keeps_all
    scale = where(total, whole / total, 0)
    for i in range(count):
        loaded[i] *= scale
    while count % 4:
        loaded[count], places[count] = filled(0), places[0]
        count += 1
    return count


def derivatives(rows: Any, count: int, delta: Any, sums: Array, hessian: Any) -> None:
    """Put the gradient into `sums`, and add the lower triangle to `hessian` unless that is None."""
    raise NotImplementedError


@overload(derivatives, jit_options=_OPTIONS)
def _pass(rows: Any, count: int, delta: Any, sums: Array, hessian: Any) -> Any:
    passes = {LinearRows: _linear_pass, CoxRows: _cox_pass, VectorRows: vector_pass}
    return passes[rows.instance_class]


def _linear_pass(rows: Any, count: int, delta: Any, sums: Array, hessian: Any) -> Any:
    """Four rows go together, so that their sums stay in registers."""
    design, linear, _, places, table, work, _, response, code, eta, totals = rows
    p, gradient, loaded, four = len(sums), as_lanes(sums), as_lanes(table), as_lanes(work)
    for j in range(p):
        gradient[j] = filled(0)
    for i in range(0, count, 4):
        a, b, c, d = places[i], places[i + 1], places[i + 2], places[i + 3]
        A, B, C, D = filled(linear[a]), filled(linear[b]), filled(linear[c]), filled(linear[d])
        for j in range(p):
            at = delta[j]
            A, B = A + design[a, j] * at, B + design[b, j] * at
            C, D = C + design[c, j] * at, D + design[d, j] * at
        four[0], four[1], four[2], four[3] = A, B, C, D
        for k in range(4):
            y = filled(response[places[i + k]])
            slope, curvature = slope_and_curvature(code, eta, four[k], y)
            four[k], four[k + 4] = slope * loaded[i + k], curvature * loaded[i + k]
        A, B, C, D = four[0], four[1], four[2], four[3]
        for j in range(p):
            half = gradient[j] + design[a, j] * A + design[b, j] * B
            gradient[j] = half + design[c, j] * C + design[d, j] * D
        if hessian is not None:
            place = 0
            for j in range(p):
                A, B = four[4] * design[a, j], four[5] * design[b, j]
                C, D = four[6] * design[c, j], four[7] * design[d, j]
                for k in range(j + 1):
                    half = hessian[place] + design[a, k] * A + design[b, k] * B
                    hessian[place] = half + design[c, k] * C + design[d, k] * D
                    place += 1
        # Sorted rows have large partial sums, which only float64 can add accurately.
        if count > _CHUNK and ((i + 4) % _CHUNK == 0 or i + 4 == count):
            for j in range(p):
                for lane in range(WIDTH):
                    totals[j, lane] = sums[j, lane] + (totals[j, lane] if i >= _CHUNK else 0)
                    sums[j, lane] = totals[j, lane] if i + 4 == count else 0


def _cox_pass(rows: Any, count: int, delta: Any, sums: Array, hessian: Any) -> Any:
    """The gradient alone, which is NaN where the risks are too far apart."""
    design, linear, _, _, table, work, _, order, sets = rows
    (starts, nodes, parents, leaves), events, bounds, efron = sets
    (n, p), zero, gradient = design.shape, filled(0), as_lanes(sums)
    weight, risk = as_lanes(table), as_lanes(work)
    slope, total, hazard = as_lanes(work[n]), as_lanes(work[2 * n]), as_lanes(work[-len(parents)])
    for node in range(len(parents)):
        total[node] = hazard[node] = zero
    wild = zero
    for i in range(n):
        at = filled(linear[i])
        for j in range(p):
            at += design[i, j] * delta[j]
        wild += at * at > _WIDEST * _WIDEST
        risk[i], slope[i] = weight[order[i]] * exp(at), zero
        for entry in range(starts[i], starts[i + 1]):
            total[nodes[entry]] += risk[i]
    for node in range(len(parents)):
        total[node] += total[parents[node]]

    for k in range(len(leaves)):
        present = shared = tied = rank = taken_out = zero
        for e in range(bounds[k], bounds[k + 1]):
            own = weight[order[events[e]]]
            present, shared, tied = present + (own > 0), shared + own, tied + risk[events[e]]
        each = where(present, 1 / present, 0)
        for e in range(bounds[k], bounds[k + 1]):
            own, discount = weight[order[events[e]]], rank * each if efron else zero
            step = where(own, shared * each / (total[leaves[k]] - discount * tied), 0)
            hazard[leaves[k]] += step
            rank, taken_out = rank + (own > 0), taken_out + step * discount
        for e in range(bounds[k], bounds[k + 1]):
            slope[events[e]] = -weight[order[events[e]]] - risk[events[e]] * taken_out

    for node in range(len(parents) - 1, 0, -1):
        hazard[parents[node]] += hazard[node]
    for j in range(p):
        gradient[j] = where(wild, math.nan, 0)
    for i in range(n):
        at = slope[i]
        for entry in range(starts[i], starts[i + 1]):
            at += risk[i] * hazard[nodes[entry]]
        for j in range(p):
            gradient[j] += design[i, j] * at
