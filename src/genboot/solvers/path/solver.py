"""The elastic-net solver: chooses a kernel and reports how each solve ended."""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from genboot.arrays import Array
from genboot.design.design import Design
from genboot.lanes import WIDTH
from genboot.penalties import ElasticNet
from genboot.solvers.interface import Solutions, Status
from genboot.solvers.parallel import split
from genboot.solvers.path.failures import lost_directions
from genboot.solvers.path.moments import equivalent_rows, moment_paths
from genboot.solvers.path.newton import BINOMIAL, GAUSSIAN, POISSON
from genboot.solvers.path.rows import row_paths
from genboot.weights import Grid
lazy from genboot.solvers.path.together import FoldPaths

_KERNELS = {"gaussian": GAUSSIAN, "binomial": BINOMIAL, "poisson": POISSON}
_TOLERANCE = 1e-9  # KKT residual on standardised columns, over the response's standard deviation
_FEWEST_ROWS = 500  # with fewer, float32 would save a few milliseconds


class _Folds(NamedTuple):
    order: Array
    bounds: Array

    def without(self, weights: Array, fold: int) -> Array:
        weights = weights.copy()
        weights[self.order[self.bounds[fold] : self.bounds[fold + 1]]] = 0
        return weights


class PathSolver:
    """Lasso, ridge and elastic-net fits over a grid of λ, for any weights.

    Args:
        design: The predictors. Their weights multiply every replicate's.
        response: (n,), in [0, 1] for the binomial family.
        family: The Gaussian, binomial or Poisson family itself, and not a subclass.
        net: The penalty.
        factors: (p,) penalty factors, used as given; 0 leaves a term unpenalised.
    """

    def __init__(
        self, design: Design, response: Array, family: Any, net: ElasticNet, factors: Array
    ) -> None:
        self._predictors, self._family, self._net = design, family, net
        self._design, self._base_weights = design.matrix, design.weights
        self._intercept, self._standardize = bool(design.intercept), bool(net.standardize)
        # Fresh float64 copies give the kernels one signature, whatever the caller's flags.
        self._response, self._factors = np.array(response, float), np.array(factors, float)
        self._offset = np.zeros(len(response)) + design.offset
        self._settings = self._intercept, self._standardize, float(net.l1_ratio), self._factors
        if family.quadratic:
            self._response -= self._offset
            self._offset[:] = 0.0

    def solve(self, weights: Array, grid: Grid, start: Array | None = None) -> Solutions:
        """Fit each row of `weights` at each λ of `grid`, in any order. `start` is not used."""
        return self._solve(weights, grid.lam, None, None)

    def solve_folds(self, weights: Array, order: Array, bounds: Array, grid: Grid) -> Solutions:
        """Fit each row of `weights` once for each fold, with that fold's rows left out.

        Args:
            weights: (B, n). Every fold must leave some weight outside it.
            order: (n,), all the rows, fold by fold.
            bounds: (F + 1,); fold f is `order[bounds[f]:bounds[f + 1]]`.
            grid: K values of λ.

        Returns:
            B · F solves; replicate b without fold f is at b · F + f.
        """
        folds = _Folds(np.array(order, np.int64), np.array(bounds, np.int64))
        return self._solve(weights, grid.lam, folds, None)

    def solve_until(self, weights: Array, grid: Grid, most: int) -> Solutions:
        """Like `solve`, but a path stands still once `most` penalised terms have entered.

        Where one step of the grid would let in too many, the path stops inside that step. Terms
        that enter at the very same λ and would pass the limit all stay out.
        """
        return self._solve(weights, grid.lam, None, most)

    def largest_lambda(self) -> float:
        """The smallest λ at which every penalised term is zero in the full data; 0 for a ridge."""
        design, free = self._predictors, self._factors == 0
        fit, ones = np.zeros(len(free)), np.ones((1, len(self._response)))
        if free.any():
            null = replace(design, matrix=design.columns(free), offset=self._offset)
            path = PathSolver(null, self._response, self._family, ElasticNet(1.0, False), fit[free])
            fit[free] = path.solve(ones, Grid.of(1, 0)).coefficients[0, 0]
        fitted = self._family.mean(design.matrix @ fit + self._offset)
        residual = design.shares * (self._response - fitted)
        gradient = residual @ (design.matrix - design.origin)
        unit = self._factors * self._net.l1_ratio * (design.spread if self._standardize else 1)
        # The margin keeps rounding from letting the first term in.
        return float(np.max(np.abs(gradient[unit > 0]) / unit[unit > 0], initial=0.0) * (1 + 1e-8))

    def fold_width(self, grid: Array) -> int:
        """How many folds `solve_folds` takes together. That needs their Hessians to be alike."""
        n, p = np.count_nonzero(self._base_weights), len(self._factors)
        bounded = grid.all() and self._factors[int(self._intercept) :].all()
        tall = n >= max(_FEWEST_ROWS, 8 * p) and self._response.std() > 0
        suited = not self._family.quadratic and len(grid) >= 20 and bounded and tall
        return WIDTH if suited and self._together.conditioned else 1

    @cached_property
    def _together(self) -> FoldPaths:
        from genboot.solvers.path.together import FoldPaths

        return FoldPaths(self._predictors, self._response, self._family, self._net, self._factors)

    @cached_property
    def _columns(self) -> Array:
        return np.array(self._design.T, order="C")

    @cached_property
    def _shifted(self) -> tuple[Array, Array]:
        """The `data` and `shift` of the moment kernels."""
        n, p = self._design.shape
        first = int(self._intercept)
        data = np.empty((p - first + 2, n), order="F")
        data[0], data[1:-1], data[-1] = 1.0, self._design[:, first:].T, self._response
        rows = np.flatnonzero(self._base_weights)
        sample = np.sort(data[:, rows[:: 1 + len(rows) // 32]], axis=1)
        shift = sample[:, sample.shape[1] // 2].copy()
        shift[0] = 0.0
        data -= shift[:, None]
        return data, shift

    @cached_property
    def _all_undetermined(self) -> Array:
        """The directions of a replicate with no rows, which has no estimate of any term."""
        n, p = self._design.shape
        unit = (self._response.std() or 1.0) if self._family.quadratic else 1.0
        ranges = np.ptp(self._design, axis=0)
        directions = np.zeros((3, p))
        directions[0] = np.random.default_rng(0).normal(size=p) / np.where(ranges > 0, ranges, 1)
        return directions * unit / np.sqrt(n)

    def _solve(
        self, weights: Array, grid: Array, folds: _Folds | None, most: int | None
    ) -> Solutions:
        n, p = self._design.shape
        weights = np.multiply(weights, self._base_weights, order="C")
        empty = ~weights.any(axis=1)
        weights[empty] = self._base_weights  # any finite fit will do, since it is not reported
        grid = np.asarray(grid, float)
        order = np.argsort(-grid, kind="stable")
        grid = grid[order]
        held_out, folds = folds is not None, folds or _Folds(np.arange(n), np.zeros(2, np.int64))
        n_folds = len(folds.bounds) - 1
        coefficients: Array = np.empty((len(weights), n_folds, len(grid), p))
        converged: Array = np.empty(coefficients.shape[:3], bool)

        # Cross products pay when they are small, or when a long path or many folds share them.
        limit = min(n, 600) if len(grid) * n_folds > 5 else min(n, 150)
        if self._family.quadratic and most is None and p <= max(limit, 64):
            outputs = coefficients, converged
            moment_paths(
                *self._shifted, weights, *folds, *self._settings, grid, _TOLERANCE, *outputs
            )
        else:
            paths, ends = coefficients.reshape(-1, len(grid), p), converged.reshape(-1, len(grid))
            quick = held_out and self.fold_width(grid) > 1
            for some in split(range(len(paths)), WIDTH if quick else n_folds):
                training = np.stack(
                    [folds.without(weights[i // n_folds], i % n_folds) for i in some]
                )
                own, reached = np.s_[some.start : some.stop], np.zeros(len(some), int)
                if quick and len(some) > 2:
                    reached, ends[own] = self._together.solve(training, grid, paths[own]), True
                if (left := reached < len(grid)).any():
                    rest = np.s_[left, reached.min() :]
                    further = self._by_rows(training[left], grid[rest[1]], most)
                    paths[own][rest], ends[own][rest] = further

        coefficients = coefficients.reshape(-1, len(grid), p)
        converged = converged.reshape(-1, len(grid))
        status = np.where(converged, np.int8(Status.SOLVED), np.int8(Status.UNCONVERGED))
        coefficients[~converged] = 0.0
        found = self._diagnose(weights, folds, grid, coefficients, status)
        for index in np.flatnonzero(empty.repeat(n_folds)).tolist():
            status[index] = Status.PARTIAL
            found[index, False] = found[index, True] = self._all_undetermined
        if np.any(order[1:] < order[:-1]):
            back = np.argsort(order)
            coefficients, status = coefficients[:, back], status[:, back]
        directions = [found[b, grid[k] == 0] for b, k in _partial(status, order)]
        return Solutions(coefficients, status, np.array(directions).reshape(-1, 3, p))

    def _by_rows(self, weights: Array, grid: Array, most: int | None) -> tuple[Array, Array]:
        """Each replicate's path, and whether each of its fits converged."""
        shape = len(weights), len(grid), len(self._factors)
        outputs = np.empty(shape), np.empty(shape[:2], bool)
        limit = shape[2] + 1 if most is None else int(most)
        settings = _KERNELS[self._family.name], *self._settings, grid, _TOLERANCE, limit
        if not (self._family.quadratic and weights.shape[1] > 1000 * shape[2]):
            row_paths(self._columns, self._response, self._offset, weights, *settings, *outputs)
            return outputs
        for b, own in enumerate(weights):  # least squares needs only the rows' moments
            few = equivalent_rows(*self._shifted, own)
            columns, ones = few[1 - self._intercept : -1], np.ones((1, few.shape[1]))
            row_paths(
                columns, few[-1], 0 * few[0], ones, *settings, *(o[b : b + 1] for o in outputs)
            )
        return outputs

    def _diagnose(
        self, weights: Array, folds: _Folds, grid: Array, coefficients: Array, status: Array
    ) -> dict[tuple[int, bool], Array]:
        """Mark PARTIAL solves in `status`; return their directions by solve and by whether λ is 0.

        A penalty bounds its terms, so what fails is the same at every positive λ.
        """
        found = {}
        n_folds = len(folds.bounds) - 1
        for at_zero in (False, True):
            span = (grid == 0) == at_zero
            free = (self._factors == 0) | at_zero
            if not span.any() or not free.any():
                continue
            only_intercept = self._intercept and free.sum() == 1
            if only_intercept and self._family.quadratic:
                continue
            for index in range(len(status)):
                solved = span & (status[index] == Status.SOLVED)
                if not solved.any():
                    continue
                row = folds.without(weights[index // n_folds], index % n_folds)
                if only_intercept and np.ptp(self._response[row > 0]) > 0:
                    continue
                directions = self._directions(row, free, coefficients[index, solved.argmax()])
                if directions is not None:
                    found[index, at_zero] = directions
                    status[index, solved] = Status.PARTIAL
        return found

    def _directions(self, weights: Array, free: Array, coefficients: Array) -> Array | None:
        y, present = self._response, weights > 0
        if self._standardize and self._factors[free].any():
            # A penalised column that is constant gets 0, even at λ = 0.
            free = free & ((self._factors == 0) | (np.ptp(self._design[present], axis=0) > 0))
            if not free.any():
                return None
        if self._family.quadratic:
            pushed, unit = np.zeros(len(y)), y.std() or 1.0
        else:
            variance = self._family.variance(y.mean()) or 1.0
            with np.errstate(over="ignore"):
                gap = np.abs(y - self._family.mean(self._design @ coefficients + self._offset))
            close = gap * np.minimum(weights / weights[present].mean(), 1) < 1e-3 * variance
            pushed, unit = (
                close * (1.0 * (self._family.binary & (y == 1)) - (y == 0)),
                variance**-0.5,
            )
        found = lost_directions(
            self._design[:, free], present, pushed, coefficients[free], self._intercept
        )
        if found is None:
            return None
        directions = np.zeros((3, len(free)))
        directions[:, free] = found * unit
        return directions


def _partial(status: Array, order: Array) -> list[tuple[int, int]]:
    """Each PARTIAL solve's replicate and position in the sorted grid, in row-major order."""
    replicates, positions = np.nonzero(status == Status.PARTIAL)
    return list(zip(replicates, np.argsort(order)[positions], strict=True))
