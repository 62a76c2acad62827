"""Summarise the sweep's CSV, for the jobs whose peer loop takes over a second.

python benchmarks/sweep.py | python benchmarks/sweep_summary.py
"""

import sys

import pandas as pd
from harness import markdown_table

runs = pd.read_csv(sys.stdin)
runs["ratio"], runs["command"] = runs.peer_seconds / runs["repeat"], runs.interface == "command"
runs["under"] = runs.ratio < runs.command.map({False: 3, True: 1})
long, rows = runs[runs.peer_seconds > 1], []
for (command, procedure), jobs in long.groupby(["command", "procedure"]):
    worst, count = jobs.loc[jobs.ratio.idxmin()], str(len(jobs))
    if grouped := jobs.solver.str.endswith("subgroups").sum():
        count += f" ({grouped} with subgroups, against row-level refits)"
    ratios = f"{jobs.ratio.median():.1f}×", f"{worst.ratio:.1f}× ({worst.family}, {worst['shape']})"
    rows.append(
        ("command" if command else "library", procedure, count, *ratios, str(jobs.under.sum()))
    )
print(markdown_table(("Interface", "Procedure", "Jobs", "Median", "Worst", "Under target"), rows))
short = runs[runs.command & (runs.peer_seconds <= 1)]
print(
    f"\nOf all {len(runs)} jobs, the default took the generator in {runs.error.count()}. Its "
    f"standard errors were then within {runs.error.max():.2%} of the exact solver's. Another "
    f"{short.under.sum()} commands were slower than a peer's loop that takes under a second."
)
