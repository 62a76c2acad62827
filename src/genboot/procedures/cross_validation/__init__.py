"""Procedures that refit on folds: cross-validation, its nested form and stability selection."""
