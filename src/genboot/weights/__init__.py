"""How the weights of each replicate are drawn, and the plan that a solver is given."""

# ruff: noqa: F401
from genboot.weights.folds import Folds
from genboot.weights.grid import Grid, Point
from genboot.weights.plan import Plan
from genboot.weights.sampler import Sampler, Stream, as_seed, random_stream
from genboot.weights.units import Units
