"""Time and peak memory of a logistic bootstrap as rows, terms and draws grow, for each method.

python benchmarks/scaling.py
"""

import json
import sys
import warnings

from harness import in_fresh_process, markdown_table, peak_megabytes, subgroups_used
from jobs_smooth import logistic_call, logistic_data
from run import import_everything

import genboot as gb

SIZES = [  # rows, terms and draws, each in steps of ten times
    (1_000, 20, 2_000),
    (10_000, 20, 2_000),
    (100_000, 20, 2_000),
    (1_000_000, 20, 2_000),
    (100_000, 2, 2_000),
    (100_000, 200, 2_000),
    (100_000, 20, 20_000),
    (1_000, 20, 20_000),
    (1_000, 20, 200_000),
]


def measure(n, p, draws, method):
    import_everything()
    warnings.simplefilter("ignore", gb.GenbootWarning)
    seconds, result, _ = logistic_call(*logistic_data(n, p, 1), n_resamples=draws, method=method)
    sound = result.audit is None or result.audit.passed
    return seconds, peak_megabytes(), result.method, sound, subgroups_used(result)


def row(size):
    exact, learned, auto = (
        in_fresh_process(__file__, json.dumps([*size, method]))
        for method in ("exact", "generator", "auto")
    )
    best = min(seconds for seconds, _, _, sound, _ in (exact, learned) if sound)
    costs = (
        f"{seconds:.1f} s, {megabytes:,.0f} MB"
        + ", with subgroups" * bool(groups)
        + ", failed its audit" * (not sound)
        for seconds, megabytes, _, sound, groups in (exact, learned, auto)
    )
    return *(f"{count:,}" for count in size), *costs, auto[2], f"{auto[0] / best:.2f}"


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measure(*json.loads(sys.argv[1]))))
    else:
        header = "Rows", "Terms", "Draws", "Exact", "Generator", "Auto", "Auto took", "Auto ÷ best"
        print(markdown_table(header, map(row, SIZES)))
