"""Replicates of a model with many levels, and the directions that each leaves open.

A level that a replicate lacks, or whose rows all have one outcome, is settled by counting.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from genboot.arrays import Array
from genboot.solvers.exact import generic_vectors
from genboot.solvers.interface import Solutions, Status
from genboot.solvers.levels import kernel
from genboot.solvers.levels.objective import LevelsObjective, eliminated, schur_step
from genboot.solvers.matrices import exceeds
from genboot.solvers.parallel import split
from genboot.solvers.smooth.newton import minimise

WEAK, _FLAT = 1e-7, 1e-10  # curvatures, beside the full data's 1
FAR = 40.0  # a move of the linear predictor that stands in for an infinite one


@dataclass(frozen=True, eq=False)
class Refits:
    """Solves at one η.

    Attributes:
        centre: (p,) the terms at δ = 0.
        signs: For each of the family's outcomes, the way that a level without it runs off.
        tolerance: As a distance in δ, or 0 for as precisely as can be.
    """

    objective: LevelsObjective
    centre: Array
    signs: Array
    tolerance: float = 0.0

    def to_tolerance(self, tolerance: float) -> Refits:
        """For this many standard errors, which may be far smaller in some levels than in most."""
        objective = self.objective
        if tolerance and not objective.quadratic:
            scores = objective.own * objective.finite * objective.slopes()
            errors = np.sqrt(objective.indicators.totals(scores**2)) * objective.scales
            tolerance *= max(errors[errors > 1e-6].min(initial=1), 0.01)
        return replace(self, tolerance=tolerance)

    def solve(self, weights: Array) -> Solutions:
        """Those in which other terms run off to infinity are marked as unconverged."""
        if not self._compiled:
            return self._precise(weights)
        delta, totals, settled = kernel.by_newton(self.objective, weights, self.tolerance / 2)
        solved = self._solutions(delta, totals, settled)
        if settled.all():
            return solved
        return solved.replaced(~settled, self._precise(weights[~settled]))

    def minimum(self, weights: Array) -> tuple[Array, Array, Array]:
        """As `minimise`, for weights that include the model's own."""
        family, origin = self.objective.family, np.zeros((len(weights), self.objective.size))
        # After a last step of this squared length, the error is well below it.
        goal = self.tolerance / 10 * (not family.linear_tails)
        goal = np.inf if self.objective.quadratic else goal
        floor = 1e-7 if family.linear_tails else 1e-13
        return minimise(self.objective, schur_step, weights, origin, goal, floor)

    def lost_levels(self, totals: Array) -> tuple[Array, Array]:
        """(B, L + 1) twice: the levels with no rows, and ±1 for those that run off to infinity."""
        lacking = (totals == 0) & (self.objective.scales > 0)
        return lacking[:, 0], np.einsum("k,bkl->bl", self.signs, lacking[:, 1:] & ~lacking[:, :1])

    def _precise(self, weights: Array) -> Solutions:
        blocks = split(range(len(weights)), max(1, 2**18 // weights.shape[1]))
        return Solutions.stacked([self._by_newton(weights[block]) for block in blocks])

    def _by_newton(self, weights: Array) -> Solutions:
        objective, count = self.objective, len(self.objective.scales)
        means = weights @ objective.own / objective.own.sum()
        weights = weights * objective.own / np.where(means > 0, means, 1)[:, None]
        absent, drift = self.lost_levels(totals := objective.totals(weights))
        if drift.any():
            weights *= (drift == 0).take(objective.indicators.codes, axis=1)
        delta, hessians, sound = self.minimum(weights)
        if not objective.family.linear_tails:  # whose minimum may well be flat
            fitted = ~absent & (drift == 0) & (objective.scales > 0)
            sound &= ~(fitted & (hessians[:, :count, -1] < WEAK)).any(axis=1)
        complement, free = eliminated(hessians)[2], np.zeros(delta.shape)
        if (flat := sound & ~exceeds(complement, WEAK)).any():
            _, moves, information = eliminated(objective.information(weights[flat]))
            values, vectors = np.linalg.eigh(information)
            null = vectors * (values < _FLAT)[:, None]
            others = null @ null.mT @ generic_vectors(1, objective.size - count)[0]
            free[flat] = np.hstack([-(moves @ others[:, :, None])[:, :, 0], others])
            rest = information if objective.family.linear_tails else complement[flat]
            sound[flat] = exceeds(rest + null @ null.mT, WEAK)
        return self._solutions(delta, totals, sound, free)

    def _solutions(
        self, delta: Array, totals: Array, sound: Array, free: Array | None = None
    ) -> Solutions:
        """`free` is a generic direction that the other terms leave undetermined."""
        objective, count = self.objective, len(self.objective.scales)
        (absent, drift), generic = self.lost_levels(totals), generic_vectors(1, count)[0]
        drift /= np.where(objective.scales > 0, objective.scales, 1)
        delta[:, :count] += FAR * drift
        partial = absent.any(axis=1) | drift.any(axis=1) | (free is not None and free.any(axis=1))
        partial &= sound
        directions = np.zeros((np.count_nonzero(partial), 3, len(self.centre)))
        for k, levels in enumerate([absent * generic, drift, drift * generic]):
            moves = np.zeros(delta.shape) if k or free is None else free
            moves[:, :count] += levels
            if moves.any():
                directions[:, k] = objective.terms(moves[partial])
        status = np.where(sound, partial * Status.PARTIAL, Status.UNCONVERGED).astype(np.int8)
        theta = self.centre + objective.terms(delta)
        return Solutions(theta[:, None], status[:, None], directions)

    @cached_property
    def _compiled(self) -> bool:
        return self.tolerance > 0 and kernel.supports(self.objective)
