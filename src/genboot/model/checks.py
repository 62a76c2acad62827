"""What a model must satisfy before anything is fitted."""

from typing import Any

import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.blas import one_blas_thread
from genboot.design.rank import centred_within, independent_columns, tempered_weights
from genboot.errors import GenbootError, listed
from genboot.families import Family
from genboot.limits import MAX_UNPENALISED_TERMS, require_room
from genboot.model.absorbed import why_dropped, within_columns
from genboot.model.source import NewRows, Source, Table
from genboot.penalties import Penalty, checked_lambdas


def check_formula(family: Family, source: Source, table: Table, has_offset: bool) -> None:
    """Refuse the parts of a formula that belong to another family."""
    if has_offset and table.design is None:
        raise GenbootError("A model from a loss or a statistic takes no offset. Add it inside.")
    if (has_offset or table.offset is not None) and not family.takes_offset:
        raise GenbootError(f"The {family.name} family takes no offset. Enter it as a predictor.")
    if source.form not in (None, family.response_form):
        owner = {"cbind": "binomial", "Surv": "cox"}[str(source.form)]
        raise GenbootError(f"A {source.form}() response needs family='{owner}'.")
    if table.strata and not family.has_baseline:
        raise GenbootError(
            "strata() gives a Cox model's baselines. To resample within groups, pass "
            "resample_within; for a term, write C()."
        )


def check_term_names(terms: list[str], n_rows: int) -> None:
    """Refuse the terms that a family makes of the columns, if they are too many or not distinct."""
    if len(terms) > MAX_UNPENALISED_TERMS:
        raise GenbootError(
            f"The model has {len(terms):,} terms, and this family takes up to "
            f"{MAX_UNPENALISED_TERMS:,}. Use fewer columns, or merge levels of the response."
        )
    require_room("The design matrix", n_rows, len(terms), "Use fewer terms.")
    if repeated := {term for term in terms if terms.count(term) > 1}:
        raise GenbootError(f"Two terms would be named {listed(repeated)}. Rename the column.")


def checked_lam(lam: Any, penalty: Penalty | None) -> float | None:
    """A model's own λ."""
    if lam is None:
        return None
    if penalty is None:
        raise GenbootError("lam needs a penalty, such as penalty='lasso'.")
    if np.ndim(lam):
        raise GenbootError("A model has one lam. For a path, use gb.solve(model, lam=grid).")
    return float(checked_lambdas(lam))


def rows_kept(source: Source, extras: dict[str, pd.Series], family: Family) -> tuple[Array, int]:
    """The positions of the rows to fit, and how many others miss a value."""
    complete = np.logical_and.reduce([source.complete, *(c.notna() for c in extras.values())])
    rows = np.flatnonzero(complete)
    if "frequencies" in extras:
        counts = extras["frequencies"].to_numpy()[rows].astype(np.int64)
        if not family.weights_repeat_rows:  # only real copies give the long data's answer
            require_room("The repeated rows", counts.sum(), 64, "Use gb.Cox(ties='breslow').")
            rows = np.repeat(rows, counts)
            del extras["frequencies"]
        else:
            rows = rows[counts > 0]
    if not len(rows):
        cause = "every one has a missing value or no weight" if len(complete) else "it is empty"
        raise GenbootError(f"The data leaves no rows to fit: {cause}. Check the columns in use.")
    return rows, int(np.count_nonzero(~complete))


def read_response(family: Family, table: Table, weights: Array) -> tuple[Array, str | None]:
    """The response as numbers, and its event."""
    if table.response is None:
        return np.zeros(0), None
    response, event = family.read_response(table.response)
    name, counted = " + ".join(table.response.columns), response[weights > 0]
    family.check_response(response, name)
    family.check_response(counted, name)
    if (counted == counted[0]).all():
        raise GenbootError(f"The response {name!r} is constant. Use rows in which it varies.")
    return np.array(response), event


@one_blas_thread()
def terms_kept(
    table: Table,
    weights: Array,
    factors: Array,
    baselines: Array | None,
    may_be_empty: bool = False,
) -> Array:
    """Mark the terms to estimate: the penalised ones, and the others unless collinear."""
    free, n_rows = factors == 0, np.count_nonzero(weights)
    if n_rows < free.sum() and table.minimised:
        raise GenbootError(
            f"There are fewer rows ({n_rows}) than unpenalised terms ({free.sum()}). Use fewer "
            "terms, or a penalty."
        )
    kept = np.ones(len(free), bool)
    if table.design is not None and free.any():
        design = table.design if free.all() else table.design[:, free]
        distances = None if table.distances is None else table.distances[free]
        raw, tempered = None, tempered_weights(design, weights)
        if baselines is not None:
            raw, design = design, centred_within(design, baselines, tempered)
        elif table.absorbed:
            raw, design = design, within_columns(table, design, tempered)
        kept[free] = independent_columns(design, tempered, distances, raw)
    if not kept.any() and table.absorbed and table.terms:
        raise GenbootError(f"No term is left to estimate. {why_dropped(table, weights, kept)}")
    if not kept.any() and not may_be_empty:
        raise GenbootError(
            "The model has no terms to estimate: no column varies. Add one that does."
        )
    return kept


@one_blas_thread()
def check_free_combinations(
    penalty: Penalty, design: Array, weights: Array, factors: Array, baselines: Array | None
) -> None:
    """Refuse collinearity that the penalty does not settle, as between x and a spline of x."""
    if (combinations := penalty.free_combinations()) is None:
        return
    free = np.hstack([design[:, factors == 0], design @ combinations])
    table = Table([""] * free.shape[1], free)
    if not terms_kept(table, weights, np.zeros(free.shape[1]), baselines).all():
        raise GenbootError(
            f"What the {penalty.name} penalty leaves free is collinear. A spline includes its "
            "straight line, so x + bs(x) has that twice, as do two splines of x. Leave one out."
        )


def reject_inestimable(
    new: NewRows, table: Table, kept: Array, weights: Array, baselines: Array | None
) -> None:
    """Reject new rows whose dropped columns are not what the kept ones made them in the data."""
    assert table.design is not None
    design, columns = table.design[weights > 0], np.where(new.rejected[:, None], 0, new.design)
    if baselines is not None:
        if baselines.any():
            return
        design, columns = design - design[0], columns - design[0]
    elif table.intercept:
        origin = np.append(0, design[0, 1:])
        design, columns = design - origin, columns - origin
    sizes = np.maximum(np.abs(design).max(axis=0), 1e-9 * np.abs(table.design[0]))
    design, columns = (values / np.where(sizes > 0, sizes, 1) for values in (design, columns))
    gaps = columns - columns[:, kept] @ np.linalg.lstsq(design[:, kept], design)[0]
    broken = np.abs(gaps) > 1e-5 * (1 + np.abs(columns).max(axis=1, keepdims=True))
    needed = listed(np.array(table.terms)[broken[~new.rejected].any(axis=0)])
    new.reject(broken.any(axis=1), f"the prediction needs {needed}, which was dropped as collinear")
