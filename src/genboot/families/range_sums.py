"""Sums over risk sets, arranged so that nothing is ever subtracted.

Adding rows as they enter and subtracting them as they leave would lose every digit once risks
differ widely, as they do in a diverging fit.
"""

from typing import NamedTuple

import numpy as np

from genboot.arrays import Array


class RiskTree(NamedTuple):
    """Each row is added to a few nodes, and each node to its children. Some nodes are the sets.

    If no row leaves before its stratum ends, the sets form a chain. Otherwise they are the leaves
    of a segment tree (Bentley 1977).

    Attributes:
        starts: (n + 1,) row i is added to `nodes[starts[i] : starts[i + 1]]`.
        parents: Of each node, and before it. Node 0 is empty, and is the parent of those with none.
        leaves: (K,) the node of each set.
    """

    starts: Array
    nodes: Array
    parents: Array
    leaves: Array

    @classmethod
    def of(cls, first: Array, end: Array, strata: Array) -> RiskTree:
        """Row i belongs to the sets from `first[i]` up to `end[i]`, whose strata are in order."""
        count, inside = len(strata), first < end
        bounds = np.diff(strata, prepend=-1, append=-1) != 0
        cover: list[Array]
        if bounds[end[inside]].all():
            cover = [((first + 1) * inside).astype(np.uint32)]
            parents = np.append(0, np.arange(count) * ~bounds[:-1])
        else:
            low, high, cover = (
                (first + count).astype(np.uint32),
                (end + count).astype(np.uint32),
                [],
            )
            while (inside := low < high).any():
                cover += [low * (low & inside), (high - 1) * (high & inside)]
                low, high = (low + np.uint32(1)) >> np.uint32(1), high >> np.uint32(1)
            parents = np.arange(2 * count) >> 1
        table = np.column_stack(cover)
        starts = np.append(0, np.count_nonzero(table, axis=1).cumsum())
        parts = starts, table[table > 0], parents, np.arange(len(parents) - count, len(parents))
        return cls(*(part.astype(np.uint32) for part in parts))
