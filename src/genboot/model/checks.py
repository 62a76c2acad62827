"""What a model must satisfy before anything is fitted."""

from typing import Any

import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.blas import one_blas_thread
from genboot.errors import GenbootError, listed
from genboot.families import Cox, CustomLoss, Family
from genboot.limits import require_room
from genboot.model.penalty import ElasticNet, Penalty, checked_lambdas
from genboot.model.rank import centred_within, independent_columns, tempered_weights
from genboot.model.source import NewRows, Source, Table

PATH_FAMILIES = ("gaussian", "binomial", "poisson")


def check_combination(family: Family, penalty: Penalty | None, options: dict[str, Any]) -> None:
    """Refuse a family, penalty and offset that no solver takes together."""
    custom = isinstance(family, CustomLoss)
    if custom and options["offset"] is not None:
        raise GenbootError("A model from a loss takes no offset. Add it inside the loss.")
    if penalty is None:
        return
    if not isinstance(penalty, ElasticNet):
        if not custom:
            raise GenbootError("A function can be the penalty only in Model.from_loss.")
    elif not family.smooth:
        raise GenbootError(f"The {family.name} family does not take a penalty.")
    elif penalty.l1_ratio > 0 and family.name not in PATH_FAMILIES:
        raise GenbootError(
            f"The lasso and the elastic net work with {listed(PATH_FAMILIES)}. The "
            f"{family.name} family takes penalty='ridge'."
        )


def check_formula(family: Family, source: Source, table: Table) -> None:
    """Refuse the parts of a formula that belong to another family."""
    if source.form not in (None, family.response_form):
        owner = {"cbind": "binomial", "Surv": "cox"}[str(source.form)]
        raise GenbootError(f"A {source.form}() response needs family='{owner}'.")
    if table.strata and not isinstance(family, Cox):
        raise GenbootError(
            "strata() gives a Cox model's baselines. To resample within groups, pass "
            "resample_within; for a term, write C()."
        )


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
        if isinstance(family, Cox) and family.ties == "efron":
            # Efron's rule counts tied rows, so only real copies give the long data's answer.
            require_room("The repeated rows", counts.sum(), 64, "Use gb.Cox(ties='breslow').")
            rows = np.repeat(rows, counts)
            del extras["frequencies"]
        else:
            rows = rows[counts > 0]
    if not len(rows):
        cause = "every one has a missing value or no weight" if len(complete) else "it is empty"
        raise GenbootError(f"The data leaves no rows to fit: {cause}.")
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
        raise GenbootError(f"The response {name!r} is constant, so there is nothing to estimate.")
    return np.array(response), event


@one_blas_thread()
def terms_kept(
    family: Family, table: Table, weights: Array, factors: Array, baselines: Array | None
) -> Array:
    """Mark the terms to estimate: the penalised ones, and the others unless collinear."""
    free, n_rows = factors == 0, np.count_nonzero(weights)
    if n_rows < free.sum():
        raise GenbootError(
            f"There are fewer rows ({n_rows}) than unpenalised terms ({free.sum()}). Use fewer "
            "terms, or a penalty."
        )
    kept = np.ones(len(free), bool)
    if table.design is not None and free.any():
        design = table.design if free.all() else table.design[:, free]
        distances = None if table.distances is None else table.distances[free]
        raw, tempered = None, tempered_weights(design, weights)
        if isinstance(family, Cox):
            raw, design = design, centred_within(design, baselines, tempered)
        kept[free] = independent_columns(design, tempered, distances, raw)
    if not kept.any():
        raise GenbootError("The model has no terms to estimate: none of its columns varies.")
    return kept


def reject_inestimable(
    new: NewRows, table: Table, kept: Array, weights: Array, baselines: Array | None
) -> None:
    """Reject new rows whose dropped columns are not what the kept ones made them in the data."""
    assert table.design is not None
    design, columns = table.design[weights > 0], np.where(new.rejected[:, None], 0, new.design)
    if table.response is not None and table.response.shape[1] == 2:  # Cox: the baseline is free
        if baselines is not None:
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
