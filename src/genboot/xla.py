"""How genboot calls JAX: scoped settings, so that the user's own JAX code is left alone.

JAX takes a second to import, and many jobs never call it. The `jax` and `jnp` here import it when
they are first used.
"""

import os
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from importlib import import_module
from threading import Lock, RLock, Thread
from typing import Any

import numpy as np

from genboot.arrays import Array, aligned_empty
from genboot.errors import GenbootError

# Our matrix products are thin. On those Eigen is up to twice as fast as XLA's default library.
_CPU_OPTIONS = {
    "xla_backend_optimization_level": 1,  # higher ones take longer to compile, and run no faster
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_opt_preset": "CPU_OPT_PRESET_FAST_COMPILE",
    "xla_cpu_prefer_vector_width": 512,
    "xla_llvm_disable_expensive_passes": True,
}

_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
_DEVICE_NUMBERS = 2**24

# Each executable holds some megabytes and 50 to 500 memory maps. Linux allows a process 65,530.
_MOST_KEPT = 96
_kept: OrderedDict[Any, Future[Any]] = OrderedDict()  # from the least recently used
_lock, _tracing = Lock(), RLock()

_data_fields: dict[type, list[str]] = {}  # of each class marked `pytree`
_unregistered: list[Any] = []


class _Deferred:
    """A module of JAX, which knows our pytrees by the time that it is used."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):  # as asked by tools that inspect a module's globals
            raise AttributeError(attribute)
        if _unregistered:
            _register()
        return getattr(import_module(self._name), attribute)


jax: Any = _Deferred("jax")
jnp: Any = _Deferred("jax.numpy")


def _register() -> None:
    register = import_module("jax.tree_util").register_dataclass
    with _lock:
        while _unregistered:
            cls, data = _unregistered[0], _data_fields[_unregistered[0]]
            register(cls, data, [name for name in cls.__dataclass_fields__ if name not in data])
            del _unregistered[0]  # only now, or another thread could use it too soon


@cache
def _first_process() -> int:
    return os.getpid()


@cache
def accelerated() -> bool:
    """Whether JAX runs on a GPU. If this starts JAX, it takes the card's memory only as needed."""
    unset = _PREALLOCATE not in os.environ
    os.environ.setdefault(_PREALLOCATE, "false")
    try:
        return jax.default_backend() != "cpu"
    finally:
        if unset:
            os.environ.pop(_PREALLOCATE, None)


def device_batch(on_cpu: int, numbers: int) -> int:
    """Replicates to solve together, if each holds so many numbers.

    A CPU wants them in its cache. A GPU wants enough to hide each call's transfers.
    """
    if not accelerated():
        return on_cpu
    return max(on_cpu, min(2048, 1 << (_DEVICE_NUMBERS // numbers).bit_length() >> 1))


@contextmanager
def settings() -> Iterator[None]:
    """Our settings in place of the user's, for this thread alone. Every use of JAX is inside."""
    if _first_process() != os.getpid():
        raise GenbootError(
            "This process was forked from one that had already run JAX, and would hang, since a "
            "fork loses JAX's threads. Start the workers with "
            "multiprocessing.get_context('spawn'), or with joblib's default backend, loky."
        )
    accelerated()
    with (
        jax.enable_x64(True),
        jax.default_matmul_precision("highest"),  # on a GPU, full float32 products rather than TF32
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.debug_nans(False),  # a wild step overflows, and is then rejected
        jax.debug_infs(False),
        jax.disable_jit(False),
        jax.no_tracing(False),
        jax.check_tracer_leaks(False),
        jax.transfer_guard("allow"),
    ):
        yield


@contextmanager
def tracing() -> Iterator[None]:
    """`settings`, for one thread at a time.

    JAX fails if two threads differentiate one `custom_jvp` function, such as `logaddexp`, at once.
    The wait has a limit, since a traced function may itself be waiting for this thread.
    """
    held = _tracing.acquire(timeout=60)
    try:
        with settings():
            yield
    finally:
        if held:
            _tracing.release()


def in_background[Tree](function: Callable[..., Tree], *arguments: Any) -> Future[Tree]:
    """Run in a thread that Ctrl-C does not reach, and that Python waits for at exit.

    To exit while XLA is at work crashes the process. An executor would not do, because Python
    forgets a thread once a `join` on it has been interrupted.
    """
    future: Future[Tree] = Future()

    def run() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    Thread(target=run, daemon=False).start()
    return future


@cache
def _options() -> dict[str, Any]:
    """XLA renames its options between releases, and refuses one that it does not know."""
    if accelerated():
        return {}
    try:
        jax.jit(lambda: (), compiler_options=_CPU_OPTIONS).lower().compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return _CPU_OPTIONS


class compiled:
    """A function of pytrees, compiled once per shape, whose results come back as NumPy arrays."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *arguments: Any) -> Any:
        with settings():
            return jax.device_get(self.executable(*arguments).result()(*arguments))

    def started(self, *arguments: Any) -> Any:
        """The result as JAX arrays, which XLA fills while the caller goes on."""
        with settings():
            return self.executable(*arguments).result()(*arguments)

    def executable(self, *outlines: Any) -> Future[Any]:
        """The code for arguments of these shapes and types. It compiles in the background."""
        leaves, structure = jax.tree.flatten(outlines)
        types = [(x.shape, x.dtype) if hasattr(x, "dtype") else type(x) for x in leaves]
        key = (self, structure, *types)
        with _lock:
            future = _kept.pop(key, None)
            if future is None or (future.done() and future.exception()):
                future = in_background(self._compile, outlines)
            _kept[key] = future
            if len(_kept) > _MOST_KEPT:
                _kept.popitem(last=False)
        return future

    def _compile(self, outlines: Any) -> Any:
        # JAX keeps a function's code for as long as the function lives, so each gets a new one.
        def function(*arguments: Any) -> Any:
            return self._function(*arguments)

        function.__name__ = f"genboot_{self._function.__name__.lstrip('_')}"
        with tracing():
            lowered = jax.jit(function, compiler_options=_options()).lower(*outlines)
        with settings():
            return lowered.compile()


def fetched[Tree](tree: Tree) -> Tree:
    """With NumPy arrays for leaves, which leave the device together."""
    with settings():
        return jax.tree.map(np.asarray, jax.device_get(tree))


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """`jax.tree.map`, with no need of JAX for our own classes of arrays."""
    if fields := _data_fields.get(type(tree)):
        return replace(tree, **{name: mapped(function, getattr(tree, name)) for name in fields})
    if hasattr(tree, "dtype"):
        return function(tree)
    if isinstance(tree, tuple) and hasattr(tree, "_make"):
        return tree._make(
            part if isinstance(part, bool) else mapped(function, part) for part in tree
        )
    return None if tree is None else jax.tree.map(function, tree)


def cast[Tree](tree: Tree, dtype: type) -> Tree:
    """Convert the floating-point leaves of a pytree."""

    def convert(leaf: Any) -> Any:
        floating = np.dtype(getattr(leaf, "dtype", type(leaf))).kind == "f"
        return np.asarray(leaf, dtype if floating else None)

    with np.errstate(over="ignore"):
        return mapped(convert, tree)


class Resident[Tree]:
    """A pytree that is copied to the device once, and pickled as NumPy arrays.

    A pickled JAX array would come back as float32 outside `settings`.
    """

    def __init__(self, tree: Tree) -> None:
        with settings():
            self.tree: Tree = jax.device_put(tree, may_alias=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return Resident, (fetched(self.tree),)


def padded_size(n_rows: int) -> int:
    """One of a few sizes, so that models of about as many rows share their code.

    There are four to each doubling, and at most 1,024 rows apart. The largest data are left as
    they are: copying them would cost more than compiling.
    """
    step = min(max(32, 1 << n_rows.bit_length() >> 3), 1024)
    return n_rows if n_rows > 2**16 else -(-n_rows // step) * step


def padded(array: Array, size: int) -> Array:
    """With its last row repeated, to make `size` rows."""
    short = size - len(array)
    return np.concatenate([array, np.repeat(array[-1:], short, axis=0)]) if short else array


def widened(weights: Array, size: int) -> Array:
    """Weights (..., n), with zeros for the rows that make up `size`."""
    if (n := weights.shape[-1]) == size:
        return weights
    wide = aligned_empty((*weights.shape[:-1], size), weights.dtype)
    wide[..., :n], wide[..., n:] = weights, 0
    return wide


def in_blocks(function: Callable[..., Any], size: int, *arrays: Array) -> Any:
    """Apply `function` to blocks of exactly `size` rows, so that one compilation serves all."""
    total, parts = len(arrays[0]), []
    for first in range(0, total, size):
        parts.append(function(*(padded(array[first : first + size], size) for array in arrays)))
    if len(parts) == 1:
        return jax.tree.map(lambda leaf: leaf[:total], parts[0])
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[:total], *parts)


def pytree[Tree](*static: str) -> Callable[[type[Tree]], type[Tree]]:
    """Register a dataclass with JAX. The named fields are compiled in; the others are data."""

    def register(cls: Any) -> Any:
        _data_fields[cls] = [name for name in cls.__dataclass_fields__ if name not in static]
        _unregistered.append(cls)
        if "jax" in sys.modules:
            _register()
        return cls

    return register
