"""Run the benchmark jobs, each in a fresh process, and print one table.

python benchmarks/run.py [JOB ...]
"""

import gc
import importlib
import json
import pkgutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

from harness import Row, in_fresh_process, markdown_table


def all_jobs():
    jobs = {}
    for path in sorted(Path(__file__).parent.glob("jobs_*.py"), reverse=True):
        jobs |= importlib.import_module(path.stem).JOBS
    return jobs


def import_everything():
    """A first call pays for compilation but not for imports, which Numba puts off until then."""
    import optax  # noqa: F401
    from numba.core.registry import cpu_target

    import genboot

    for module in pkgutil.walk_packages(genboot.__path__, "genboot."):
        if not module.name.startswith(("genboot.cli", "genboot.report", "genboot.sklearn")):
            importlib.import_module(module.name)
    cpu_target.target_context.refresh()
    gc.collect()  # the imports' own garbage


def figure(value):
    return f"{value:.3g}" if value < 100 else f"{value:,.0f}"


def cells(row):
    peer = ratio = target = "–"
    if row.peer_seconds is not None:
        measured = row.peer_seconds / row.seconds
        peer, ratio = figure(row.peer_seconds), figure(measured) + "×"
        if row.subgroups:
            ratio += f" with {row.subgroups:,} subgroups, against row-level refits"
        if row.target:
            target = f"{figure(row.target)}× " + ("met" if measured >= row.target else "**missed**")
    times = figure(row.seconds), row.peer, peer, ratio, target
    return row.job, row.call, *times, row.solver, row.accuracy


def main(arguments):
    jobs = all_jobs()
    if arguments[:1] == ["--here"]:
        import_everything()
        print(json.dumps([asdict(row) for row in jobs[arguments[1]]()]))
        return
    if unknown := set(arguments) - set(jobs):
        sys.exit(f"Unknown jobs {sorted(unknown)}. The jobs are {', '.join(jobs)}.")
    print("Filling Numba's cache, which an installation does once", file=sys.stderr)
    subprocess.run([sys.executable, Path(__file__).with_name("warm_up.py")], check=True)
    header = (
        "Job",
        "Call",
        "genboot (s)",
        "Peer",
        "Peer (s)",
        "Ratio",
        "Target",
        "Solver",
        "Accuracy",
    )
    print(markdown_table(header, []))
    for name in arguments or jobs:
        for row in in_fresh_process(__file__, "--here", name):
            print(f"| {' | '.join(cells(Row(**row)))} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
