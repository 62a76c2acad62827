import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from simulated import model_of, quietly
from threadpoolctl import threadpool_info

import genboot as gb
from genboot.solvers.parallel import run_blocks


def test_calls_from_several_threads_are_independent():
    jobs = [(model_of(family), seed) for family in ("binomial", "poisson") for seed in (0, 1)]
    alone = [gb.bootstrap(model, 5000, rng=seed).draws for model, seed in jobs]
    blas = threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda job: gb.bootstrap(job[0], 5000, rng=job[1]).draws, jobs))
    np.testing.assert_array_equal(together, alone)
    assert threadpool_info() == blas


def test_an_abandoned_run_leaves_no_work_going():
    done, threads = [], threading.active_count()
    blocks = run_blocks(lambda block: done.append(sum(range(10_000))), range(10**6), 1e-3, n_jobs=2)
    with pytest.warns(UserWarning, match="tasks"):  # noqa: PT031 (joblib notes the unused results)
        next(blocks)
        blocks.close()
    assert len(done) < 10**5
    assert threading.active_count() <= threads + 3


def test_ctrl_c_ends_a_long_run():
    script = """
import numpy as np, genboot as gb
calls = []
def note(theta):
    calls.append(1)
    if len(calls) == 20:
        print("started", flush=True)
    return theta
X = np.random.default_rng(0).normal(size=(500, 3))
model = gb.Model.from_arrays(X[:, :2], X[:, 2])
try:
    gb.bootstrap(model, 9999, 9999, statistic=gb.Statistic(note, vectorized=True), method="exact")
except KeyboardInterrupt:
    print("interrupted")
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as run:
        assert run.stdout.readline() == "started\n"
        run.send_signal(signal.SIGINT)
        assert (run.communicate()[0], run.returncode) == ("interrupted\n", 0)


def test_dask_gives_the_same_draws_though_a_worker_dies(tmp_path):
    from distributed import Client, LocalCluster

    model, marker, parent = model_of("binomial"), tmp_path / "ended", os.getpid()

    def end_one_worker(theta):
        if os.getpid() != parent and not marker.exists():
            marker.touch()
            os._exit(1)
        return theta

    options = {"rng": 0, "statistic": gb.Statistic(end_one_worker, vectorized=True)}
    alone = gb.bootstrap(model, 3000, 40, n_jobs=1, **options)
    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        spread = gb.bootstrap(model, 3000, 40, **options)
    assert marker.exists()
    np.testing.assert_allclose(spread.draws, alone.draws, atol=1e-6)
    with quietly():
        np.testing.assert_allclose(spread.conf_int(0.8), alone.conf_int(0.8), atol=1e-5)
