"""What every result shares: its table, its plot and its saved file."""

import os
from abc import ABC, abstractmethod
from typing import Any, ClassVar

lazy from matplotlib.figure import Figure

from genboot import storage
from genboot.arrays import Array
from genboot.report.summary import Summary

Packed = tuple[dict[str, Any], dict[str, Array]]


class Result(ABC):
    """A subclass that can be saved has `packed`, and its inverse `unpacked(model, *packed)`."""

    kind: ClassVar[str]  # by which `load` knows its file

    @abstractmethod
    def summary(self) -> Summary:
        """The figures, and the facts of the run."""

    @abstractmethod
    def plot(self) -> Figure:
        """The main picture."""

    def packed(self) -> Packed:
        """A description that JSON can hold, with the model's fingerprint, and named arrays."""
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it to a file, which holds no data rows. `gb.load` opens it."""
        description, arrays = self.packed()
        storage.save(path, description | {"kind": self.kind}, arrays)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
