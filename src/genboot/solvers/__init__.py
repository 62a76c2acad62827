"""The exact solvers, and the interface that generators share with them."""

# ruff: noqa: F401
from genboot.solvers.choose import exact_solver
from genboot.solvers.exact import (
    INNER_TOLERANCE,
    OUTER_TOLERANCE,
    ExactSolver,
    Fit,
    generic_vectors,
)
from genboot.solvers.failures import reported, reported_coefficients
from genboot.solvers.interface import Solutions, Solver, Status
from genboot.solvers.parallel import block_size, run_blocks, split
