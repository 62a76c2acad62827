"""Exact batched solvers."""
