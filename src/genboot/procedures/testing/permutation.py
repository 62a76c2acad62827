"""`gb.permutation_test`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.blas import one_blas_thread
from genboot.errors import GenbootError, listed
from genboot.limits import require_count, require_room
from genboot.model.model import Model
from genboot.procedures.testing.individuals import Individuals, tested_positions
from genboot.procedures.testing.permuted_statistics import FreedmanLane, Permuted, PermutedColumns
from genboot.procedures.testing.result import PermutationResult
from genboot.solvers import exact_solver, reported_coefficients, run_blocks, split
from genboot.weights import Point, as_seed
from genboot.weights.permutations import Permutations

_RANDOM_ASSIGNMENT = (
    "The tested columns were permuted, which assumes that they were assigned at random"
)


@one_blas_thread()
def permutation_test(
    model: Model,
    terms: Sequence[str] | str,
    n_resamples: int = 9999,
    *,
    rng: Any = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> PermutationResult:
    """Test that terms have no effect, by a studentised permutation test.

    Units are permuted within the model's `resample_within`, and clusters move whole. Least squares
    permutes the residuals of the fit without the term (Freedman and Lane 1983). Other families, and
    clusters of unequal size, permute the term's own column, which assumes random assignment.

    Args:
        model: An unpenalised model.
        terms: The terms to test, one at a time. A factor's name stands for all its levels.
        n_resamples: Random permutations. If the distinct ones are no more, each is taken once.
        rng: As for `bootstrap`.
        n_jobs: As for `bootstrap`.
        progress: As for `bootstrap`.
    """
    exact = exact_solver(model)
    tested = tested_positions(model, terms, "a permutation test")
    require_room(
        "The draws", require_count("n_resamples", n_resamples, 2), len(tested), "Ask for fewer."
    )
    if model.table.design is None or model.crossed is not None:
        raise GenbootError(
            "A permutation test needs a regression's columns, and at most one set of clusters. "
            "Use gb.wild_bootstrap or gb.bootstrap."
        )
    data, names = Individuals.of(model), np.array(model.terms)[tested]
    sizes = np.bincount(data.units)
    by_residuals = model.family.linear and model.family.linear.quadratic and not np.ptp(sizes)
    statistics = (FreedmanLane if by_residuals else PermutedColumns)(exact, data, tested)

    strata = data.strata[np.unique(data.units, return_index=True)[1]]
    bounds = np.flatnonzero(np.diff(strata, prepend=-1, append=-1))
    if (fixed := statistics.fixed_within(bounds)).any():
        where = " of each stratum" * (len(bounds) > 2)
        raise GenbootError(
            f"{listed(names[fixed])} is the same for all the units{where}, so permuting them shows "
            "nothing about it. Use gb.wild_bootstrap or gb.bootstrap."
        )
    permutations = Permutations.of(statistics.values, bounds, n_resamples, as_seed(rng))
    drawn = _drawn(statistics, permutations, n_jobs, progress)
    observed = statistics(np.arange(data.n_units)[None])[0]

    enumerated, within = permutations.arrangements is not None, len(bounds) > 2
    facts = model.facts() | {
        "Method": statistics.method
        + (", cluster-robust t" if model.clustered else statistics.robust),
        "Permutations": f"{'all ' * enumerated}{permutations.count:,}",
        "Seed": str(permutations.seed),
    }
    notes = [] if by_residuals else [f"{_RANDOM_ASSIGNMENT}{' within strata' * within}."]
    if enumerated and permutations.count < 40:
        notes.append(
            f"No p-value can be under 1/{permutations.count}, with so few distinct orders."
        )
    call = {"terms": names.tolist(), "n_resamples": n_resamples, "rng": permutations.seed}
    description = {"call": call, "facts": facts, "notes": notes, "enumerated": enumerated}
    estimate = _estimate(exact)[tested]
    return PermutationResult(drawn, observed, estimate, description, model.fingerprint)


def _drawn(
    statistics: Permuted, permutations: Permutations, n_jobs: int | None, progress: bool | None
) -> Array:
    def job(indices: range) -> Array:
        return statistics(permutations.draw(indices, statistics.inverse))

    n_rows = len(statistics.data.rows)
    size = max(4, 2**17 // n_rows)  # changing it changes seeded results
    blocks = split(range(permutations.count), size)
    return np.vstack(
        list(run_blocks(job, blocks, 2e-8 * size * n_rows, n_jobs, progress, "Permuting"))
    )


def _estimate(exact: Any) -> Array:
    """The test needs no fit to the full model, so it serves even data that have none."""
    try:
        fit = exact.fit(Point(0.0, exact.eta))
    except GenbootError:
        return np.full(len(exact.model.terms), np.nan)
    return reported_coefficients(fit.solution, fit.probes)[0, 0]
