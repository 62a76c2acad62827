"""Exact quantile regression, by a simplex on the rows that can change sides."""

from genboot.solvers.simplex.solver import Expansion, SimplexSolver

__all__ = ["Expansion", "SimplexSolver"]
