"""Solvers for models that project columns out anew in each replicate: effects, or instruments."""
