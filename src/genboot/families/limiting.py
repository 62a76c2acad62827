"""A vector family in the limit where some of its terms have run off to infinity."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.design.design import Design
from genboot.families.vector import VectorFamily
lazy from genboot.families.losses import Losses


@dataclass(frozen=True, eq=False)
class Limiting(VectorFamily, register=False):
    """The `kept` terms of `whole`, measured from a point so `far` out that the limit is reached."""

    whole: VectorFamily
    kept: Array = field(compare=False)
    far: Array = field(compare=False)

    name = "limiting"

    def term_names(self, columns: list[str]) -> list[str]:
        return np.array(self.whole.term_names(columns))[self.kept].tolist()

    def losses(self, model: Any) -> Losses:
        return self.whole.losses(model).moved(self.far, np.eye(len(self.kept))[:, self.kept])

    def start(self, design: Design, y: Array) -> Array:
        return self.whole.start(design, y)[self.kept]
