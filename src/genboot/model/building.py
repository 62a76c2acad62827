"""From a source and keywords to a model's rows, terms, weights and units, with every check."""

import copy
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError, warn
from genboot.families import as_family
from genboot.families.random_intercept import RandomIntercept
from genboot.model import absorbed, checks
from genboot.model.extras import (
    LABELS,
    crossed_codes,
    label_codes,
    read_extra,
    sampling_units,
    split_clusters,
)
from genboot.model.groups import Groups
from genboot.model.instruments import first_stage
from genboot.model.source import Source
from genboot.model.stages import Estimated, Stages
from genboot.model.trials import as_trials
from genboot.penalties import as_penalty

EXTRAS: tuple[str, ...] = ("offset", "case_weights", "frequencies", "cluster", "resample_within")


def build(model: Any, source: Source, options: dict[str, Any]) -> None:
    """Give an empty model its attributes, from its data and its keywords."""
    family = as_family(options["family"])
    family = getattr(family, "conditional", family)  # the formula adds any random intercept
    penalty = as_penalty(options["penalty"], family.unpack)
    lam = checks.checked_lam(options["lam"], penalty)
    estimated = Estimated.all_of(source, roles := roles_of(options))
    roles |= {role: part.column for role, part in estimated.items()}
    read = {role: read_extra(source, role, value) for role, value in roles.items()}
    if source.group is not None:
        read["group"] = read_extra(source, "group", source.group)
    extras = dict(read)
    rows, n_missing = checks.rows_kept(source, extras, family)
    extras = {role: column.iloc[rows] for role, column in extras.items()}

    if "group" in extras:
        extras.setdefault("cluster", extras["group"])
    table = source.table(rows, family.has_intercept, penalty is not None)
    checks.check_formula(family, source, table, "offset" in extras)
    absorbed.check_model(table, family, penalty is not None, "group" in extras)
    rows, table, extras, trials = as_trials(family, source, rows, table, extras)
    offsets = [np.array(o) for o in (extras.get("offset"), table.offset) if o is not None]
    weights = np.ones(len(rows))
    for role in {"case_weights", "frequencies"} & set(extras):
        weights *= extras[role].to_numpy()
    if not weights.any():
        raise GenbootError("case_weights are all zero. Give some rows a positive weight.")
    if table.response is not None:
        family = family.for_response(table.response[weights > 0])
    response, event = checks.read_response(family, table, weights)
    baselines = crossed_codes([*table.strata, *[extras.get("strata")] * ("strata" in extras)])
    if not family.has_intercept and baselines is None:
        baselines = np.zeros(len(rows), int)
    factors = np.zeros(len(table.terms))
    if penalty is not None:
        penalty = penalty.for_formula(table.formula)
        factors = penalty.factors_for(table.terms, table.intercept)
    informative = absorbed.informative_weights(table, family, response, weights)
    may_be_empty = not family.has_intercept and bool(family.own_terms)
    kept = checks.terms_kept(table, informative, factors, baselines, may_be_empty)
    units = sampling_units(len(rows), extras)
    instruments, strength = first_stage(table, kept, weights, units)
    penalty = penalty and penalty.for_terms(np.array(table.terms)[kept].tolist())
    design, factors, groups = table.design, factors[kept], None
    if "group" in extras:
        groups = Groups.of(family, response, extras, source.form == "cbind", "case_weights" in read)
        family = RandomIntercept(family)  # type: ignore[arg-type]
        factors = np.pad(factors, (0, family.n_scales))
    if design is not None:
        design = np.ascontiguousarray(design if kept.all() else design[:, kept])
        if penalty is not None and groups is None:
            checks.check_free_combinations(penalty, design, weights, factors, baselines)
    if family.vector:
        columns = np.array(table.terms)[kept].tolist()
        checks.check_term_names(family.term_names(columns), len(rows))
        factors = np.pad(np.tile(factors, family.n_predictors), (0, len(family.own_terms)))
        names = columns * family.n_predictors + [*family.own_terms]
        penalty = penalty and penalty.for_terms(names)

    vars(model).update(
        family=family,
        penalty=penalty,
        lam=lam,
        rows=rows,
        intercept=table.intercept,
        response=response,
        offset=np.sum(offsets, axis=0) if offsets else None,
        weights=weights,
        units=units,
        factors=factors,
        groups=groups,
        event=event,
        n_missing=n_missing,
        dropped=tuple(np.array(table.terms)[~kept].tolist()),
        absorbed=tuple(table.absorbed.values()),
        instruments=instruments,
        first_stage=strength,
        baselines=baselines,
        crossed=label_codes(extras.get("crossed")),
        trials=trials,
        stages=None,
        source=source,
        table=table,
        _options=options,
        _extras={role: _as_hashed(role, column) for role, column in read.items()},
        _kept=np.flatnonzero(kept),
        _design=design,
    )
    if estimated:
        model._extras.update({role: part.fitted.identity() for role, part in estimated.items()})
        vars(model).update(vars(Stages.of(copy.copy(model), estimated).resampled()))
    for value in (*vars(model).values(), *model.absorbed):
        if isinstance(value, np.ndarray):
            value.flags.writeable = False
    if model.dropped:
        warn(absorbed.why_dropped(table, informative, kept))


def roles_of(options: dict[str, Any]) -> dict[str, Any]:
    """The options that give a value for each row, by name or as an array."""
    roles = {role: options[role] for role in EXTRAS} | split_clusters(options["cluster"])
    roles["strata"] = getattr(options["family"], "strata", None)
    return {role: value for role, value in roles.items() if value is not None}


def _as_hashed(role: str, column: Any) -> Array | None:
    return label_codes(column) if role in LABELS else column.to_numpy(copy=True)
