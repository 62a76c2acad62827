"""`gb.wild_bootstrap`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.blas import one_blas_thread
from genboot.errors import GenbootError, listed, silenced, warn
from genboot.limits import require_count, require_room
from genboot.model.model import Model
from genboot.procedures.bootstrap import design_notes
from genboot.procedures.bootstrap.replicates import without_interval
from genboot.procedures.quantity import Quantity
from genboot.procedures.testing.cluster_sums import Clustering, ClusterSums
from genboot.procedures.testing.individuals import Individuals, codes, tested_positions
from genboot.procedures.testing.result import WildResult
from genboot.procedures.testing.wild_statistics import LeastSquares, Score
from genboot.solvers import exact_solver, run_blocks, split
from genboot.weights import Point, as_seed
from genboot.weights.wild import WildWeights


@one_blas_thread()
def wild_bootstrap(
    model: Model,
    terms: Sequence[str] | str | None = None,
    n_resamples: int = 9999,
    weights: str = "auto",
    jackknife: bool = False,
    *,
    rng: Any = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> WildResult:
    """Test coefficients by the wild bootstrap, with the null imposed, and invert it for limits.

    Least squares follows Stata's boottest. Other smooth models use the score bootstrap. The units
    are the model's clusters, or else its rows. With `cluster=["firm", "year"]` the variance is
    two-way, and the weights go to whichever has fewer clusters.

    Args:
        model: An unpenalised model.
        terms: The terms to test, one at a time. By default all.
        n_resamples: Draws. If there are no more patterns of signs than this, each is taken once.
        weights: "rademacher", "webb" or "mammen". "auto" is Webb's under 10 clusters, and
            otherwise Rademacher's.
        jackknife: Take each cluster's residuals from the fit to the others (WCR31). That holds the
            level better where clusters differ much in size or leverage. For least squares only.
        rng: As for `bootstrap`.
        n_jobs: As for `bootstrap`.
        progress: As for `bootstrap`.
    """
    exact = exact_solver(model)
    every = model.terms[: len(model.terms) - model.family.n_bounded]
    tested = tested_positions(model, every if terms is None else terms, "a wild bootstrap")
    if max(tested) >= len(every):
        raise GenbootError("The wild bootstrap does not test a spread. Use gb.bootstrap for it.")
    least_squares = bool(model.family.linear and model.family.linear.quadratic)
    if jackknife and not least_squares:
        raise GenbootError("jackknife=True is for least squares. Leave it out for this family.")
    require_room(
        "The draws", require_count("n_resamples", n_resamples, 2), 5 * len(tested), "Ask for fewer."
    )

    data, fit = Individuals.of(model), exact.fit(Point(0.0, exact.eta))
    labels = [data.units, *([] if model.crossed is None else [codes(model.crossed[data.rows])])]
    clustering = Clustering(sorted(labels, key=np.max))
    drawn = WildWeights.of(weights, clustering.drawn.shape[0], n_resamples, as_seed(rng))
    evaluate, estimate = partial(_evaluated, drawn, n_jobs, progress), fit.estimate[tested]
    statistics: LeastSquares | Score
    if least_squares:
        statistics = LeastSquares.of(model, data, clustering, tested, estimate, jackknife, evaluate)
        spread = statistics.standard_error
    else:
        shares = data.weights / model.weights[data.rows]
        statistics = Score(exact.efficient_scores, data, shares, clustering, tested, evaluate)
        scores = map(statistics.contributions, range(len(tested)), estimate)
        with np.errstate(invalid="ignore"):
            spread = np.sqrt(list(map(clustering.variance, scores)))

    names, coefficients = (
        np.array(model.terms),
        Quantity.coefficients(model.terms, fit, model.weights),
    )
    decided = without_interval(exact, fit, coefficients)[2][tested]
    notes = design_notes.one_unit(model, names[tested][decided])
    if few := design_notes.few_treated(model, np.array(tested)[~decided]):
        notes.append(
            f"{few}, so the wild bootstrap rejects too seldom, and its limits are too wide. If "
            "the treatment was assigned at random, use gb.permutation_test."
        )
    if (negative := ~(spread > 0) & ~decided).any():
        notes.append(
            f"The clustered variance of {listed(names[tested][negative])} is not positive, so it "
            "has no test. With two sets of clusters, use the coarser alone."
        )
    for note in notes:
        warn(note)
    method = "score" if not least_squares else "WCR31" if jackknife else "restricted"
    facts = model.facts() | {
        "Method": f"{method} bootstrap-t",
        "Resamples": f"{'all ' * drawn.enumerated}{drawn.n_resamples:,}, {drawn.name} weights",
        "Seed": str(drawn.seed),
    }
    call = {"terms": names[tested].tolist(), "n_resamples": n_resamples, "weights": weights}
    call |= {"jackknife": bool(jackknife), "rng": drawn.seed}
    spread = np.where(decided | negative, np.nan, spread)
    return WildResult.of(model, call, facts, notes, estimate, spread, statistics)


def _evaluated(
    weights: WildWeights, n_jobs: int | None, progress: bool | None, sums: Sequence[ClusterSums]
) -> Array:
    def job(indices: range) -> Array:
        drawn = weights.draw(indices)
        squares = np.ones((1, drawn.shape[1])) if weights.name == "rademacher" else drawn**2
        return np.stack([term(drawn, squares) for term in sums], axis=1)

    seconds = weights.batch * sum(1e-10 * term.linear.size + 1e-7 for term in sums)
    blocks = split(range(weights.n_resamples), weights.batch)
    return np.vstack(list(run_blocks(job, blocks, seconds, n_jobs, progress, "Wild bootstrap")))


def unpacked(model: Model | None, description: dict[str, Any], arrays: dict[str, Array]) -> Any:
    """Open a saved result. With its model it is drawn again, so that any null can be imposed."""
    if model is None:
        return WildResult.unpacked(None, description, arrays)
    with silenced():
        return wild_bootstrap(model, **description["call"])
