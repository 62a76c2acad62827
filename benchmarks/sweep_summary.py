"""Summarise the sweep's CSV, for the jobs whose peer loop takes over a second.

python benchmarks/sweep.py | python benchmarks/sweep_summary.py
"""

import sys

import pandas as pd
from harness import markdown_table

runs = pd.read_csv(sys.stdin)
long = runs[runs.peer_seconds > 1].assign(
    repeat_ratio=lambda frame: frame.peer_seconds / frame["repeat"],
    first_ratio=lambda frame: frame.peer_seconds / frame["first"],
)
rows = []
for (interface, procedure), jobs in long.groupby(["interface", "procedure"], sort=False):
    worst = jobs.loc[jobs.repeat_ratio.idxmin()]
    repeats = f"{jobs.repeat_ratio.median():.1f}×", f"{(jobs.repeat_ratio < 5).sum()}"
    slowest = f"{worst.repeat_ratio:.1f}× ({worst.family}, {worst['shape']})"
    firsts = f"{jobs.first_ratio.min():.1f}×", f"{(jobs.first_ratio < 1).sum()}"
    count = str(len(jobs))
    if grouped := jobs.solver.str.endswith("subgroups").sum():
        count += f" ({grouped} with subgroups, against row-level refits)"
    rows.append((interface, procedure, count, *repeats, slowest, *firsts))
header = "Interface", "Procedure", "Jobs", "Median repeat", "Repeats under 5×", "Worst repeat"
print(markdown_table((*header, "Worst first", "Firsts under 1×"), sorted(rows)))
print(
    f"\nOf all {len(runs)} jobs, the default took the generator in {runs.error.count()}. Its "
    f"standard errors were then within {runs.error.max():.2%} of the exact solver's."
)
