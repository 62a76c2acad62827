"""A user's function, traced once to check it, to see what it reads, and to know it again."""

import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from genboot.errors import GenbootError, unknown_name


class Trace(NamedTuple):
    """What tracing shows.

    Attributes:
        digest: Changes with the computation, as when a global that the function reads changes.
            Compiled code is kept by it, since the function's identity would not change.
        reads: For each argument, a pytree that marks the leaves on which the result depends.
    """

    digest: str
    reads: Any


def traced(what: str, usage: str, function: Callable[..., Any], *arguments: Any) -> Trace:
    """Trace a function that must return a scalar. Its faults are refused with their remedy."""
    try:
        with jax.enable_x64(True):  # a new lambda, or JAX would give the trace that it has kept
            closed = jax.make_jaxpr(lambda *values: function(*values))(*arguments)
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
    if (shapes := [value.shape for value in closed.out_avals]) != [()]:
        raise GenbootError(f"The {what} must return one scalar, not shapes {shapes}. {usage}")

    digest = hashlib.sha256(str(closed).encode())
    for constant in closed.consts:
        digest.update(np.asarray(constant).tobytes())
    jaxpr = closed.jaxpr
    used = {id(v) for v in (*jaxpr.outvars, *(v for step in jaxpr.eqns for v in step.invars))}
    reads = [id(variable) in used for variable in jaxpr.invars]
    return Trace(digest.hexdigest(), jax.tree.unflatten(jax.tree.structure(arguments), reads))
