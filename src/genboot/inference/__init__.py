"""Intervals and tests, as pure functions of draws."""
