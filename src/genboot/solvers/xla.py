"""How genboot calls JAX: scoped settings, so that the user's own JAX code is left alone."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, cached_property
from threading import Lock
from typing import Any, Generic, TypeVar

import jax
import numpy as np

from genboot.arrays import Array

Tree = TypeVar("Tree")

# Our matrix products are thin. On those Eigen is up to twice as fast as XLA's default library.
_CPU_OPTIONS = {
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_opt_preset": "CPU_OPT_PRESET_FAST_COMPILE",
    "xla_cpu_prefer_vector_width": 512,
    "xla_llvm_disable_expensive_passes": True,
}


@contextmanager
def settings() -> Iterator[None]:
    """Allow float64, and ask a GPU for full float32 products rather than TF32."""
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        yield


@cache
def _options() -> dict[str, Any]:
    """XLA renames its options between releases, and refuses one that it does not know."""
    try:
        jax.jit(lambda: (), compiler_options=_CPU_OPTIONS).lower().compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return _CPU_OPTIONS


class compiled:
    """A function of pytrees, compiled once per shape, whose results come back as NumPy arrays."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._lock = function, Lock()
        self._shapes_seen: set[tuple[Any, ...]] = set()

    def __call__(self, *arguments: Any) -> Any:
        return jax.tree.map(np.asarray, self.started(*arguments))

    def started(self, *arguments: Any) -> Any:
        """The result as JAX arrays, which XLA fills while the caller goes on."""
        with self._turn(arguments):
            return self._jitted(*arguments)

    def ahead(self, *outlines: Any) -> None:
        """Compile for arguments of these shapes and types, before they exist."""
        with self._turn(outlines):
            self._jitted.lower(*outlines).compile()

    @contextmanager
    def _turn(self, arguments: Any) -> Iterator[None]:
        """The first use of a shape takes a lock, or each thread would compile its own copy."""
        shapes = tuple(getattr(leaf, "shape", None) for leaf in jax.tree.leaves(arguments))
        with settings(), nullcontext() if shapes in self._shapes_seen else self._lock:
            yield
            self._shapes_seen.add(shapes)

    @cached_property
    def _jitted(self) -> Any:
        return jax.jit(self._function, compiler_options=_options())


def cast(tree: Tree, dtype: type) -> Tree:
    """Convert the floating-point leaves of a pytree."""

    def convert(leaf: Any) -> Any:
        floating = np.dtype(getattr(leaf, "dtype", type(leaf))).kind == "f"
        return np.asarray(leaf, dtype if floating else None)

    with np.errstate(over="ignore"):
        return jax.tree.map(convert, tree)


class Resident(Generic[Tree]):
    """A pytree that is copied to the device once, and pickled as NumPy arrays.

    A pickled JAX array would come back as float32 outside `settings`.
    """

    def __init__(self, tree: Tree) -> None:
        with settings():
            self.tree: Tree = jax.device_put(tree, may_alias=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return Resident, (jax.tree.map(np.asarray, self.tree),)


def padded(array: Array, size: int) -> Array:
    """With its last row repeated, to make `size` rows."""
    short = size - len(array)
    return np.concatenate([array, np.repeat(array[-1:], short, axis=0)]) if short else array


def in_blocks(function: Callable[..., Any], size: int, *arrays: Array) -> Any:
    """Apply `function` to blocks of exactly `size` rows, so that one compilation serves all."""
    total, parts = len(arrays[0]), []
    for first in range(0, total, size):
        parts.append(function(*(padded(array[first : first + size], size) for array in arrays)))
    if len(parts) == 1:
        return jax.tree.map(lambda leaf: leaf[:total], parts[0])
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[:total], *parts)


def pytree(*static: str) -> Callable[[type[Tree]], type[Tree]]:
    """Register a dataclass with JAX. The named fields are compiled in; the others are data."""

    def register(cls: Any) -> Any:
        data = [name for name in cls.__dataclass_fields__ if name not in static]
        return jax.tree_util.register_dataclass(cls, data, list(static))

    return register
