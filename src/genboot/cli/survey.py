"""The options for a survey's replicate weights."""

import re
from dataclasses import dataclass
from typing import Annotated, Any

import genboot as gb
from genboot.cli.options import numbers, option
from genboot.errors import GenbootError

_SURVEY = "A survey's replicate weights"


@dataclass(frozen=True)
class SurveyOptions:
    """The arguments of `ReplicateWeights`."""

    replicates: Annotated[
        str | None,
        option(
            "Their columns, as a,b,c or rep1..rep80. --case-weights is the base.",
            "COLUMNS",
            _SURVEY,
        ),
    ] = None
    replicate_type: Annotated[
        str | None, option("bootstrap, JK1, JKn, BRR or Fay.", "TYPE", _SURVEY)
    ] = None
    scale: Annotated[float | None, option("Multiplies the variance.", "FACTOR", _SURVEY)] = None
    rscales: Annotated[str | None, option("A factor for each replicate.", "A,B,...", _SURVEY)] = (
        None
    )
    rho: Annotated[float | None, option("Fay's factor.", "RHO", _SURVEY)] = None
    mse: Annotated[bool, option("Centre on the estimate, not their mean.", None, _SURVEY)] = False

    def columns(self) -> list[str]:
        """Their names, with ranges written out."""
        names = []
        for part in map(str.strip, self.replicates.split(",") if self.replicates else ()):
            if run := re.fullmatch(r"(.*?)(\d{1,5})\.\.\1(\d{1,5})", part):
                counts = range(int(run[2]), int(run[3]) + 1)
                names += [run[1] + str(k).zfill(len(run[2])) for k in counts]
            else:
                names.append(part)
        return names

    def keywords(self) -> dict[str, Any]:
        """`weights`, if there are any."""
        if self == SurveyOptions():
            return {}
        if self.replicates is None or self.replicate_type is None:
            raise GenbootError("Replicate weights need both --replicates and --replicate-type.")
        settings = self.scale, numbers("--rscales", self.rscales), self.rho, self.mse
        return {"weights": gb.ReplicateWeights(self.columns(), self.replicate_type, *settings)}
