"""One process fits 1,500 logistic models, each of another size. It runs on Linux only.

python benchmarks/many_models.py
"""

import time
from pathlib import Path

import numpy as np
from harness import markdown_table, peak_megabytes

import genboot as gb


def seconds_for(X, y):
    start = time.perf_counter()
    gb.bootstrap(gb.Model.from_arrays(X, y, "binomial"), 199, 0, rng=0)
    return time.perf_counter() - start


def main():
    rows, times = [], []
    for count, n in enumerate(np.random.default_rng(0).permutation(np.arange(300, 1800)), 1):
        rng = np.random.default_rng(n)
        X = rng.normal(size=(n, 5))
        y = rng.random(n) < 1 / (1 + np.exp(-X[:, 0]))
        times.append([seconds_for(X, y), seconds_for(X, y)])
        if count in (1, 100, 500, 1000, 1500):
            maps = len(Path("/proc/self/maps").read_text().splitlines())
            first, repeat = np.median(times, axis=0) * 1000
            rows.append([count, maps, f"{peak_megabytes():.0f}", f"{first:.1f}", f"{repeat:.1f}"])
    header = ["Models", "Memory maps", "Peak MB", "Median ms, new size", "Median ms, repeat"]
    print(markdown_table(header, rows))


if __name__ == "__main__":
    main()
