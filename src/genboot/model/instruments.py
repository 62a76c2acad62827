"""The instruments of `y ~ w + [x ~ z]`: whether they identify the model, and how strongly."""

from dataclasses import dataclass

import numpy as np

from genboot.arrays import Array
from genboot.blas import one_blas_thread
from genboot.design.rank import independent_columns, tempered_weights
from genboot.errors import GenbootError, listed, warn
from genboot.model.absorbed import within_columns
from genboot.model.source import Table
from genboot.weights.units import Units

_WEAK = 10  # Staiger and Stock's (1997) rule
_UNRELATED = 1e-7  # a canonical correlation


@dataclass(frozen=True)
class FirstStage:
    """The instruments' strength for each endogenous term, given any others.

    Attributes:
        terms: The endogenous terms.
        instruments: The instruments that are not terms.
        f: The usual F statistic or, with several terms, Sanderson and Windmeijer's (2016).
        effective_f: The same with the sampling design's variance, which allows for clusters and
            unequal variances (Montiel Olea and Pflueger 2013).
    """

    terms: list[str]
    instruments: list[str]
    f: Array
    effective_f: Array

    def facts(self) -> dict[str, str]:
        """What a summary says."""
        rows = zip(self.terms, self.f, self.effective_f, strict=True)
        strengths = (
            f"{term}: F = {f:,.1f}, effective F = {robust:,.1f}" for term, f, robust in rows
        )
        shown = self.instruments[:8] + ["…"] * (len(self.instruments) > 8)
        return {"Instruments": ", ".join(shown), "First stage": "; ".join(strengths)}

    def cautions(self) -> list[str]:
        """A warning, if the instruments are weak."""
        least = np.fmin(self.f, self.effective_f)
        if not (weak := least < _WEAK).any():
            return []
        return [
            f"The instruments are weak for {listed(np.array(self.terms)[weak])}: the first "
            f"stage's F is {least[weak].min():.1f}, below {_WEAK}. The estimates are then biased "
            "towards least squares, and bootstrap intervals can cover far too seldom. Find "
            "stronger instruments, or leave out the weakest."
        ]


def first_stage(
    table: Table, kept: Array, weights: Array, units: Units
) -> tuple[Array, FirstStage] | tuple[None, None]:
    """The instrument matrix and its strength, refusing instruments that identify too little."""
    if table.instruments is None:
        return None, None
    assert table.design is not None
    is_exogenous = np.arange(len(kept)) < len(kept) - table.n_endogenous
    terms = np.array(table.terms)[kept & ~is_exogenous].tolist()
    if not terms:
        raise GenbootError(
            "No endogenous term is left: the other terms or the absorbed effects explain "
            f"{listed(np.array(table.terms)[~is_exogenous]) or 'it'} exactly. "
            "Leave some of those out."
        )
    exogenous, endogenous = (table.design[:, kept & part] for part in (is_exogenous, ~is_exogenous))
    with one_blas_thread():
        matrix, names = _independent(table, exogenous, terms, weights)
        columns = within_columns(table, np.hstack([matrix, endogenous]), weights)
        n_levels = sum(codes.max() for codes in table.absorbed.values()) + bool(table.absorbed)
        return matrix, _strength(columns, terms, names, weights, units, n_levels)


def _independent(
    table: Table, exogenous: Array, terms: list[str], weights: Array
) -> tuple[Array, list[str]]:
    """The exogenous terms and the instruments that add to them, with those instruments' names."""
    given = table.instruments
    assert given is not None
    assert given.design is not None
    matrix, kept = np.hstack([exogenous, given.design]), np.ones(len(given.terms), bool)
    if len(kept):
        tempered = tempered_weights(matrix, weights)
        raw = matrix if table.absorbed else None
        found = independent_columns(within_columns(table, matrix, tempered), tempered, raw=raw)
        kept = found[exogenous.shape[1] :]
    names, effects = np.array(given.terms), " or the absorbed effects" * bool(table.absorbed)
    cause = f"collinear with the exogenous terms{effects}, or with the instruments before"
    if kept.sum() < len(terms):
        idle = f" {listed(names[~kept])} does not count: it is {cause}." * (not kept.all())
        raise GenbootError(
            f"There are too few instruments: {kept.sum()} for {len(terms)} endogenous "
            f"({listed(terms)}), so the model is not identified.{idle} Give at least one "
            "instrument for each endogenous column, beside the terms outside the brackets."
        )
    if not kept.all():
        warn(f"Dropped the instrument {listed(names[~kept])}: {cause}.")
    return np.hstack([exogenous, given.design[:, kept]]), names[kept].tolist()


def _strength(
    columns: Array, terms: list[str], names: list[str], weights: Array, units: Units, n_levels: int
) -> FirstStage:
    """`columns` are the exogenous terms, the other instruments and the endogenous terms."""
    k, count = len(terms), len(names)
    n_exogenous = columns.shape[1] - k - count
    individuals = (weights > 0) @ units.expand(units.copies)
    if (spare := individuals - n_exogenous - count - n_levels) < 1:
        raise GenbootError(
            "There are as many instruments and exogenous terms as rows, so the first stage fits "
            "perfectly and corrects nothing. Use fewer instruments."
        )
    basis, factor = np.linalg.qr(columns * np.sqrt(weights)[:, None])
    # Both sets of columns are now free of the exogenous terms, and the instruments orthonormal.
    basis, factor = basis[:, n_exogenous:], factor[n_exogenous:, -k:]
    factor = factor / np.linalg.norm(factor, axis=0)
    if np.linalg.svd(np.linalg.qr(factor)[0][:count], compute_uv=False).min() < _UNRELATED:
        raise GenbootError(
            f"The instruments do not identify {listed(terms)}: given the other terms, they are "
            "unrelated to it, or to some combination of them. Use other instruments."
        )
    df, n_units = count - k + 1, units.sizes.sum()
    # Stata's factor for small samples. The design's covariance has its first part under strata.
    correction = (individuals - 1) / (individuals - n_exogenous - count)
    correction *= 1 if units.stratified else n_units / (n_units - 1)
    if n_units >= individuals:  # absorbed levels cost rows their variance, but not whole clusters
        correction *= (spare + n_levels) / spare
    statistics = []
    for j in range(k):
        others = np.delete(factor, j, axis=1)
        own = factor[:, j] - others @ np.linalg.lstsq(others[:count], factor[:count, j])[0]
        explained, residuals = own[:count] @ own[:count] / df, basis[:, count:] @ own[count:]
        scores = units.centred(basis[:, :count] * residuals[:, None])
        variances = residuals @ residuals / spare, np.trace(units.covariance(scores)) / count
        statistics.append(
            explained / np.maximum(np.multiply(variances, [1, correction]), 1e-12 * explained)
        )
    return FirstStage(terms, names, *np.transpose(statistics))
