"""The wild bootstrap's multipliers, which have mean 0 and variance 1."""

from dataclasses import dataclass

import numpy as np

from genboot.arrays import Array
from genboot.limits import require_choice
from genboot.weights.sampler import Stream, random_stream

_WEBB = np.sqrt([1.5, 1, 0.5, 0.5, 1, 1.5]) * [-1, -1, -1, 1, 1, 1]
_MAMMEN = (1 + np.array([-1, 1]) * 5**0.5) / 2


@dataclass(frozen=True)
class WildWeights:
    """Rademacher's signs, Webb's (2023) six values or Mammen's (1993) two, for each cluster."""

    name: str
    n_clusters: int
    n_resamples: int
    seed: int

    @classmethod
    def of(cls, name: str, n_clusters: int, n_resamples: int, seed: int) -> WildWeights:
        """From a public `weights` argument. Few clusters have too few patterns of signs."""
        require_choice("weights", name, ("auto", "rademacher", "webb", "mammen"))
        if name == "auto":
            name = "webb" if n_clusters < 10 else "rademacher"
        if name == "rademacher":
            n_resamples = min(n_resamples, 2 ** min(n_clusters, 63))
        return cls(name, n_clusters, n_resamples, seed)

    @property
    def enumerated(self) -> bool:
        """Whether every pattern of signs is taken once."""
        return self.name == "rademacher" and self.n_resamples == 2 ** min(self.n_clusters, 63)

    @property
    def batch(self) -> int:
        """How many replicates share a random stream. Changing it changes seeded results."""
        return max(16, 2**18 // self.n_clusters)

    def draw(self, indices: range) -> Array:
        """(B, G) the weights of one batch."""
        if self.enumerated:
            return 1 - 2.0 * (np.array(indices)[:, None] >> np.arange(self.n_clusters) & 1)
        bits = random_stream(self.seed, Stream.DRAWS, indices.start).bit_generator
        count = len(indices) * self.n_clusters
        if self.name == "rademacher":
            signs = np.unpackbits(bits.random_raw(-(-count // 64)).view(np.uint8))[:count]
            values = (1 - 2 * signs.view(np.int8)).astype(float)
        else:
            uniform = bits.random_raw(-(-count // 2)).view(np.uint32)[:count] / 2**32
            if self.name == "webb":
                values = _WEBB[(6 * uniform).astype(np.intp)]
            else:
                values = _MAMMEN.take(uniform < (5 - 5**0.5) / 10)
        return values.reshape(len(indices), -1)
