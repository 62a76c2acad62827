"""Tests that impose the null hypothesis: the wild bootstrap and permutation tests."""
