"""Solvers that are made of other models' solvers."""
