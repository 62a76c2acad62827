"""Run the benchmark jobs, each in a fresh process, and print one table.

python benchmarks/run.py [JOB ...]
"""

import importlib
import json
import os
import pkgutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

from harness import Row, markdown_table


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


def run_apart(name):
    # These pin OpenBLAS to an old kernel on some machines, which would slow the peers.
    pinned = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    environment = {key: value for key, value in os.environ.items() if key not in pinned}
    command = [sys.executable, __file__, "--here", name]
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    return [Row(**row) for row in json.loads(output.splitlines()[-1])]


def cells(row):
    ratio = target = peer = "–"
    if row.peer_seconds is not None:
        measured = row.peer_seconds / row.seconds
        peer, ratio = (
            f"{row.peer_seconds:,.3g}" if row.peer_seconds < 100 else f"{row.peer_seconds:,.0f}",
            f"{measured:.3g}×" if measured < 100 else f"{measured:,.0f}×",
        )
        if row.target:
            target = f"{row.target:.3g}× " + ("met" if measured >= row.target else "missed")
    return (
        row.job,
        row.call,
        f"{row.seconds:.3g}",
        row.peer,
        peer,
        ratio,
        target,
        row.solver,
        row.accuracy,
    )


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
    rows = []
    for name in arguments or jobs:
        print(f"Running {name}", file=sys.stderr)
        rows += run_apart(name)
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
    print(markdown_table(header, map(cells, rows)))


if __name__ == "__main__":
    main(sys.argv[1:])
