"""A Cox model's survival curves, as a function of the coefficients and the weights."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.errors import GenbootError, listed
from genboot.families.hazards import RiskSets, caution_past_follow_up, checked_times, survival_names
from genboot.model.columns import as_frame, checked_columns
from genboot.model.extras import read_extra
from genboot.model.model import Model
from genboot.procedures.prediction import LinearPredictor, varying_column

_ENTRIES = 2**17  # of a temporary array


@dataclass(frozen=True, eq=False)
class _Stratum:
    """One baseline's rows, and the new rows that share it. Both are centred alike."""

    rows: Array
    sets: RiskSets
    fitted: LinearPredictor
    new_rows: Array
    new: LinearPredictor


@dataclass(frozen=True, eq=False)
class SurvivalCurves:
    """`exp(−H₀(t) exp(xθ))`, with H₀ from each replicate's own weights and coefficients.

    H₀ is Breslow's (1972) estimate, with the fit's own rule for ties, as in R's survfit.

    Attributes:
        labels: Of the new rows.
    """

    times: Array
    labels: list[Any]
    strata: list[_Stratum]
    efron: bool

    @classmethod
    def of(
        cls, model: Model, times: Any, new_data: Any, offset: Any, strata: Any
    ) -> SurvivalCurves:
        if not model.family.has_baseline:
            raise GenbootError(
                f"survival needs a Cox model, not the {model.family.name} family. Use family='cox' "
                "or, for curves without predictors, gb.kaplan_meier."
            )
        if hasattr(times, "columns") or isinstance(times, dict):
            raise GenbootError("The times come first. Write survival(times, new_data).")
        times, new = checked_times(times), LinearPredictor.of(model, new_data, offset)
        count, parts, ends = len(new.design), [], []
        labels, codes = (
            varying_column(model, new_data, count)[0],
            _strata(model, new_data, strata, count),
        )
        offsets = np.zeros(len(model.rows)) if model.offset is None else model.offset
        for code in np.unique(codes):
            rows = np.flatnonzero((model.baselines == code) & (model.weights > 0))
            chosen, design = np.flatnonzero(codes == code), model.design()[rows]
            centre, level = np.median(design, axis=0), np.median(offsets[rows])
            fitted = replace(new, design=design - centre, offset=offsets[rows] - level)
            own = replace(
                new, design=new.design[chosen] - centre, offset=new.offset[chosen] - level
            )
            parts.append(_Stratum(rows, RiskSets.of(model.response[rows]), fitted, chosen, own))
            whose = f"the stratum of new row {chosen[0]}" * bool(np.any(model.baselines))
            ends.append((whose, model.response[rows, 0].max()))
        caution_past_follow_up(times.max(), ends)
        return cls(times, labels, parts, getattr(model.family, "ties", None) == "efron")

    @property
    def names(self) -> list[str]:
        """Row by row, and time by time within each."""
        return [f"{row}: {name}" for row in self.labels for name in survival_names(self.times)]

    @property
    def axis(self) -> tuple[Any, ...]:
        """As `Metadata.axis`."""
        curves = [str(label) for label in self.labels for _ in self.times]
        return "Time", self.times.tolist() * len(self.labels), curves

    @np.errstate(all="ignore")
    def __call__(self, theta: Array, weights: Array) -> Array:
        """(B, rows · times), for coefficients (B, p) and the rows' whole weights (B, n)."""
        curves = np.empty((len(theta), len(self.labels), len(self.times)))
        for stratum in self.strata:
            step, places = max(1, _ENTRIES // len(stratum.rows)), stratum.sets.passed(self.times)
            for first in range(0, len(theta), step):
                block = np.s_[first : first + step]
                own = weights[block].take(stratum.rows, 1)
                # A term that a replicate leaves free may take any value on the rows that it lacks.
                linear = np.where(own > 0, stratum.fitted(theta[block]), -np.inf)
                top = linear.max(axis=1, keepdims=True)
                steps = stratum.sets.hazards(own, own * np.exp(linear - top), self.efron)
                baseline = np.log(np.pad(steps.cumsum(axis=1), [(0, 0), (1, 0)])[:, places])
                new = stratum.new(theta[block]) - top
                curves[block, stratum.new_rows] = np.exp(
                    -np.exp(new[:, :, None] + baseline[:, None])
                )
        return curves.reshape(len(theta), -1)


def _strata(model: Model, new_data: Any, given: Any, count: int) -> Array:
    """The code of each new row's baseline."""
    assert model.baselines is not None
    pairs = _formula_strata(model, new_data) if model.table.strata else []
    if (role := getattr(model.family, "strata", None)) is not None:
        name = role if isinstance(role, str) else getattr(role, "name", None)
        if given is None and name not in (getattr(new_data, "columns", new_data) if name else ()):
            where = f"a column {name!r} in the new data, or " * bool(name)
            raise GenbootError(
                f"Each stratum has its own curve. Give {where}strata= for the new rows."
            )
        given = as_frame(new_data)[name] if given is None else np.asarray(given, object)
        if np.ndim(given) and len(given) != count:
            raise GenbootError(f"strata needs one value for each of the {count} new rows.")
        labels = as_frame({"strata": np.broadcast_to(given, count)})
        fitted = read_extra(model.source, "strata", role).iloc[model.rows]
        pairs.append((fitted, checked_columns(labels, ["strata"], ["strata"])["strata"]))
    elif given is not None:
        raise GenbootError("strata= is for a model made with gb.Cox(strata=...). Leave it out.")
    if not pairs:
        return np.zeros(count, int)
    from genboot.model.formula.functions import positions

    counted = np.flatnonzero(model.weights > 0)
    codes, firsts = np.unique(model.baselines[counted], return_index=True)
    known, wanted = [], []
    for fitted, new in pairs:
        places, levels = pd.factorize(fitted.iloc[counted[firsts]])
        known.append(places)
        wanted.append(positions(new, levels.tolist()))
    found = pd.MultiIndex.from_arrays(known).get_indexer(pd.MultiIndex.from_arrays(wanted))
    if (found < 0).any():
        row = int(np.argmax(found < 0))
        raise GenbootError(
            f"New row {row} is in the stratum {listed(new.iloc[row] for _, new in pairs)}, which "
            "the data lack, so it has no baseline hazard. Use a stratum of the data."
        )
    return codes[found]


def _formula_strata(model: Model, new_data: Any) -> list[tuple[pd.Series, pd.Series]]:
    """Each of a formula's `strata()`, on the rows kept and on the new rows."""
    from genboot.model.formula.encoding import as_factor
    from genboot.model.formula.evaluation import Evaluation

    source, pairs = model.source, []
    for part, fitted in zip(source.parsed.strata, model.table.strata, strict=True):
        frame = checked_columns(as_frame(new_data), part.columns, source.parsed.labels)
        if part.columns == [part.name]:
            pairs.append((fitted, frame[part.name]))
        else:
            new = Evaluation(part, frame.reset_index(drop=True), source.values[part].learned)
            pairs.append((fitted, as_factor(new.value).values))
    return pairs
