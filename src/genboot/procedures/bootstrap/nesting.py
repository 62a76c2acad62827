"""The inner level of a double bootstrap."""

from dataclasses import dataclass, field

import numpy as np

from genboot.arrays import Array
from genboot.inference.inner import N_SUMS, inner_sums, reduced
from genboot.inference.sample import Inner, Sample
from genboot.procedures.quantity import Quantity
from genboot.procedures.runner import Runner
from genboot.solvers import INNER_TOLERANCE, Solutions, block_size, run_blocks, split

_MOST_KEPT = 2**23  # coefficients

Block = tuple[range, range]  # several outer replicates whole, or a part of one


@dataclass(frozen=True, eq=False)
class Nesting:
    """Draws and solves inner replicates. It keeps their fits if those are small."""

    _kept: dict[tuple[range, int], list[Solutions]] = field(default_factory=dict)

    def inner(
        self,
        runner: Runner,
        fits: Array,
        quantity: Quantity,
        sample: Sample,
        indices: range,
        n_inner: int,
    ) -> Inner:
        """Reduce the inner draws, for some outer replicates, from whose `fits` they start."""
        sampler, model, width = runner.plan.sampler, runner.exact.model, len(sample.estimate)
        # The few fits that diverge cost almost as much one at a time as all together.
        hard = model.family.can_diverge and runner.block * runner.fit_cost < 0.02
        small = runner.block * runner.fit_cost < 0.002
        blocks = _blocks(indices, range(n_inner), runner.block * (8 if small else 4 if hard else 1))
        size = max(16, 2**20 // width)
        size = min(size, block_size(len(model.rows))) if quantity.weighted else size
        kept = self._kept.get((indices, n_inner))
        keeps = fits[0].size * len(indices) * n_inner <= _MOST_KEPT
        refit = runner.refit(INNER_TOLERANCE)
        draws, estimate, resolution = sample.draws, sample.estimate, sample.resolution

        def job(number: int) -> tuple[Array, Solutions | None]:
            outer, inner = blocks[number]
            needed = quantity.weighted or not kept
            weights = sampler.inner_of(outer, inner, n_inner) if needed else np.zeros(0)
            solutions = kept[number] if kept else refit(weights, fits[np.repeat(outer, len(inner))])
            sums, first = np.zeros((len(outer), N_SUMS, width)), 0
            for some, part in _blocks(range(len(outer)), inner, size):
                at = np.s_[first : (first := first + len(some) * len(part))]
                rows = sampler.units.expand(weights[at]) if quantity.weighted else None
                values = quantity.draws(solutions.taken(at), rows).reshape(len(some), len(part), -1)
                sums[some] += inner_sums(
                    values, draws[np.add(some, outer.start)], estimate, resolution
                )
            return sums, solutions if keeps else None

        n_fits = len(blocks[0][0]) * len(blocks[0][1])
        cost = n_fits * ((not kept) * runner.fit_cost + 1e-8 * width + 1e-6 * bool(quantity.steps))
        running = runner.n_jobs, runner.progress, "Inner resamples", bool(kept)
        totals, solved = np.zeros((indices.stop, N_SUMS, width)), []
        results = run_blocks(job, range(len(blocks)), cost, *running)
        for (sums, solutions), (outer, _) in zip(results, blocks, strict=True):
            totals[outer] += sums
            solved += [solutions] if solutions else []
        if keeps:
            self._kept[indices, n_inner] = solved
        return reduced(totals[indices.start :], draws[indices], n_inner)


def _blocks(outer: range, inner: range, size: int) -> list[Block]:
    runs = split(outer, max(1, size // len(inner)))
    return [(some, part) for some in runs for part in split(inner, size)]
