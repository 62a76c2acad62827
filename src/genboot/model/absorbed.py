"""What a model checks and says about the effects that it absorbs: `y ~ x | firm + year`."""

import numpy as np

from genboot.arrays import Array
from genboot.design.rank import tempered_weights
from genboot.errors import GenbootError, listed
from genboot.families import Family
from genboot.families.glm import Poisson
from genboot.model.source import Table

_ABSORBED = 1e-7  # of a column's spread, as in R's lm
_ROUNDING = 1e-14  # of its size


def check_model(table: Table, family: Family, penalised: bool, has_group: bool) -> None:
    """Refuse what does not go with absorbed effects or with instruments."""
    if table.instruments is not None:
        what, remedy = "Two-stage least squares", "Use family='gaussian'."
    elif table.absorbed:
        what = "A model with absorbed effects"
        remedy = "Use family='gaussian' or 'poisson', or write the factor as a term, C(g)."
    else:
        return
    least_squares = family.linear is not None and family.linear.quadratic
    if not least_squares and (table.instruments or type(family) is not Poisson):
        raise GenbootError(f"{what} does not work with this {family.name} family. {remedy}")
    if penalised:
        instead = "" if table.instruments else ", or write the factor as a term, C(g)"
        raise GenbootError(f"{what} takes no penalty. Leave the penalty out{instead}.")
    if has_group:
        raise GenbootError(f"{what} takes no random intercept. Pass the group as cluster=.")


def refuse_prediction(table: Table) -> None:
    """A resample or a fold lacks many of the levels, and so has no value for their effects."""
    if table.absorbed:
        raise GenbootError(
            f"The effects of {listed(table.absorbed)} are absorbed and not estimated, so this "
            "model has no fitted means to predict, average or validate. For a function of the "
            "slopes, use apply. For the means, write each factor as a term, C(g)."
        )


def informative_weights(table: Table, family: Family, response: Array, weights: Array) -> Array:
    """With 0 for the rows of a level that has only zero counts, whose effect fits them exactly."""
    for codes in table.absorbed.values():
        for outcome in family.outcomes(response):
            weights = weights * (np.bincount(codes, weights * outcome) > 0)[codes]
    return weights


def within_columns(table: Table, columns: Array, weights: Array) -> Array:
    """What any absorbed effects leave of columns (n, q). One that they explain is exactly 0."""
    if not table.absorbed:
        return columns
    from genboot.design.effects import Effects

    centred = columns - np.average(columns, 0, weights)
    left = Effects(list(table.absorbed.values()), len(weights)).residuals(centred, weights)
    size, spread, rest = (np.einsum("i,ij,ij->j", weights, c, c) for c in (columns, centred, left))
    left[:, rest <= _ABSORBED**2 * spread + _ROUNDING**2 * size] = 0
    return left


def why_dropped(table: Table, weights: Array, kept: Array) -> str:
    """Name the terms that are not kept, and the cause."""
    assert table.design is not None
    names, messages = np.array(table.terms)[~kept], []
    explained: Array = np.zeros(len(names), bool)
    if table.absorbed:
        tempered = tempered_weights(table.design, weights)
        explained = np.abs(within_columns(table, table.design[:, ~kept], tempered)).max(0) == 0
    if explained.any():
        messages.append(
            f"Dropped {listed(names[explained])}: absorbed by the effects of "
            f"{listed(table.absorbed)}, which leave it no variation of its own, as when it is "
            "constant within each level. To estimate it, absorb fewer factors."
        )
    if not explained.all():
        effects = " and the absorbed effects" * bool(table.absorbed)
        messages.append(
            f"Dropped {listed(names[~explained])}: collinear with the terms before{effects}."
        )
    return " ".join(messages)


def facts(table: Table) -> dict[str, str]:
    """What a summary says about the absorbed factors."""
    counts = [f"{name} ({codes.max() + 1:,} levels)" for name, codes in table.absorbed.items()]
    return {"Absorbed": ", ".join(counts)} if counts else {}
