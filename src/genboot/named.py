"""The array that a user's function gets, which takes a term's name as an index."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import repeat
from typing import Any, ClassVar

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError, unknown_name


class Named(np.ndarray):
    """Names index the last axis. Parts and results are plain arrays, so no name can go stale."""

    positions: ClassVar[dict[str, int]]

    def __getitem__(self, key: Any) -> Any:
        plain = self.view(np.ndarray)
        if isinstance(key, str):
            return plain[self._position(key)] if self.ndim == 1 else plain[..., self._position(key)]
        if isinstance(key, list) and key and isinstance(key[0], str):
            return plain[..., list(map(self._position, key))]
        if isinstance(key, tuple) and key and isinstance(key[-1], str):
            return self[key[-1]][key[:-1]]
        return plain[key]

    def __iter__(self) -> Iterator[Any]:
        plain = iter(self.view(np.ndarray))
        return plain if self.ndim == 1 else map(np.ndarray.view, plain, repeat(type(self)))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(np.ndarray)

    @property
    def T(self) -> Any:
        return self.view(np.ndarray).T

    def _position(self, name: str) -> int:
        if name not in self.positions:
            raise GenbootError(unknown_name("term", name, list(self.positions)))
        return self.positions[name]


def by_name(values: Array, names: tuple[Any, ...]) -> Array:
    """A view of `values` whose last axis has these names."""
    return values.view(_class_for(names)) if names else values


@lru_cache(maxsize=32)
def _class_for(names: tuple[Any, ...]) -> type[Named]:
    # With the names on the class, a view for each replicate costs nothing more.
    return type("Named", (Named,), {"positions": {str(name): j for j, name in enumerate(names)}})
