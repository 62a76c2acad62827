"""The exact solver for the lasso, ridge and elastic net."""

from genboot.solvers.path.solver import PathSolver

__all__ = ["PathSolver"]
