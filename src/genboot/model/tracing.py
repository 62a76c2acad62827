"""A user's function, traced once to check it, to see what it reads, and to know it again."""

import hashlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.extend.core as core
import numpy as np

from genboot.errors import GenbootError, unknown_name
from genboot.xla import tracing

_UNKNOWN_TURNS = 10
_FREE = {"broadcast_in_dim", "convert_element_type", "reshape", "slice", "squeeze", "transpose"}
_COSTS = {"div": 4, "sqrt": 4, "rsqrt": 4, "lgamma": 60, "digamma": 60, "erf": 20, "erfc": 20}
_COSTS |= dict.fromkeys(
    ("exp", "expm1", "log", "log1p", "logistic", "tanh", "sin", "cos", "pow"), 10
)


class Trace(NamedTuple):
    """What tracing shows.

    Attributes:
        digest: Changes with the computation, as when a global that the function reads changes.
            Compiled code is kept by it alone, so it covers the derivatives and every constant.
        reads: For each argument, a pytree that marks the leaves on which the result depends.
        operations: How many additions its value and one derivative are worth.
    """

    digest: str
    reads: Any
    operations: float
    has_loops: bool


def traced(what: str, usage: str, function: Callable[..., Any], *arguments: Any) -> Trace:
    """Trace a function that must return a scalar. Its faults are refused with their remedy."""

    def with_slope(theta: Any, *others: Any) -> Any:
        return jax.jvp(lambda at: function(at, *others), (theta,), (theta,))

    try:
        with tracing():  # a trace only names a custom derivative rule, until it is differentiated
            closed, (value, _) = jax.make_jaxpr(with_slope, return_shape=True)(*arguments)
    except jax.errors.TracerArrayConversionError as error:
        raise GenbootError(
            f"The {what} uses NumPy, which cannot be differentiated. Import jax.numpy as jnp and "
            "write jnp.exp for np.exp, and so on; SciPy's functions are in jax.scipy."
        ) from error
    except jax.errors.ConcretizationTypeError as error:
        raise GenbootError(
            f"The {what} uses `if`, float() or the math module on a traced value. Write "
            "jnp.where(condition, a, b) for a branch, and use jax.numpy's functions."
        ) from error
    except KeyError as error:
        known = [name for argument in arguments if isinstance(argument, dict) for name in argument]
        missing = unknown_name("numeric entry", str(error.args[0]), known)
        raise GenbootError(f"The {what} failed. {missing}") from error
    except (TypeError, ValueError, IndexError, AttributeError) as error:
        raise GenbootError(f"The {what} failed ({error}). {usage}") from error
    if (shapes := [leaf.shape for leaf in jax.tree.leaves(value)]) != [()]:
        raise GenbootError(f"The {what} must return one scalar, not shapes {shapes}. {usage}")

    text = str(closed)
    if "callback" in text:  # it runs Python code, which no trace shows
        text += str(id(function))
    digest = hashlib.sha256(b"".join([text.encode(), *_constants(closed)]))
    jaxpr = closed.jaxpr
    used = {id(v) for v in (*jaxpr.outvars, *(v for step in jaxpr.eqns for v in step.invars))}
    reads = [id(variable) in used for variable in jaxpr.invars]
    reads = jax.tree.unflatten(jax.tree.structure(arguments), reads)
    return Trace(
        digest.hexdigest(), reads, _operations(jaxpr), " scan[" in text or " while[" in text
    )


def _operations(jaxpr: Any) -> float:
    """XLA's own count takes a loop's body once, however often it runs, so the trace is counted."""
    total = 0.0
    for step in jaxpr.eqns:
        name, inner = step.primitive.name, list(core.jaxprs_in_params(step.params))
        if inner:
            turns = step.params.get("length", _UNKNOWN_TURNS if name == "while" else 1)
            total += turns * sum(map(_operations, inner))
        elif name not in _FREE:
            sizes = [getattr(v.aval, "size", 1) for v in (*step.invars, *step.outvars)]
            if name == "dot_general":  # m k × k n gives m n, in m k n steps that BLAS does quickly
                total += np.sqrt(np.prod(sizes, dtype=float)) / 4
            else:
                total += max(sizes) * _COSTS.get(name, 1)
    return total


def _constants(part: Any) -> Iterator[bytes]:
    """A trace's constants at any depth, which its text leaves out."""
    if isinstance(part, core.ClosedJaxpr):
        yield from (np.asarray(constant).tobytes() for constant in part.consts)
        part = part.jaxpr
    if isinstance(part, core.Jaxpr):
        for step in part.eqns:
            yield from _constants((*step.invars, *step.params.values()))
        yield from _constants(tuple(part.outvars))
    elif isinstance(part, core.Literal):
        yield np.asarray(part.val).tobytes()
    elif isinstance(part, tuple):
        for item in part:
            yield from _constants(item)
