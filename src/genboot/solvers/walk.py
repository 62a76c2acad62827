"""A walk down a path of λ, for solvers that take one point at a time."""

from collections.abc import Callable

import numpy as np

from genboot.arrays import Array
from genboot.solvers.interface import Solutions
from genboot.weights import Grid, Point


def walked(
    solve_at: Callable[[Point, Solutions | None], Solutions],
    grid: Grid,
    factors: Array,
    most: int | None,
) -> Solutions:
    """Call `solve_at(point, last fits)`, and stand still once `most` penalised terms are in."""
    parts: dict[int, Solutions] = {}
    last = None
    for k in np.lexsort((-grid.lam, grid.eta)):
        if last and most and (np.count_nonzero(last.coefficients * factors, -1) >= most).all():
            parts[k] = last
        else:
            parts[k] = last = solve_at(grid[k], last)
    return Solutions.side_by_side([parts[k] for k in range(len(grid))])
