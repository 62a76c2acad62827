import multiprocessing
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
    alone = [gb.bootstrap(model, 5000, 0, rng=seed).draws for model, seed in jobs]
    blas = threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda job: gb.bootstrap(job[0], 5000, 0, rng=job[1]).draws, jobs))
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


def test_ctrl_c_while_compiling_ends_a_script_as_usual():
    script = """
import os, signal, threading
import jax, numpy as np
from genboot.xla import compiled

def long_to_compile(x):
    for k in range(100):
        x = jax.numpy.sin(x + k) @ x
    return x

def interrupted(lowered, compile=jax.stages.Lowered.compile):
    if "sine" in lowered.as_text():
        threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT)).start()
    executable = compile(lowered)
    print("compiled")
    return executable

jax.stages.Lowered.compile = interrupted
compiled(long_to_compile)(np.eye(3))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == -signal.SIGINT
    assert done.stderr.endswith("KeyboardInterrupt\n")
    assert done.stdout == "compiled\n" * 2  # the trial of XLA's options, and then this function


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_after_a_first_call_says_to_use_spawn():
    model = model_of("binomial", penalty=gb.GroupLasso(), lam=0.01)  # which JAX solves
    gb.solve(model)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        waiting = pool.apply_async(gb.bootstrap, (model, 99))
        with pytest.raises(gb.GenbootError, match="spawn"):
            waiting.get(60)


def test_the_multiprocessing_backend_runs_blocks_in_other_processes():
    with joblib.parallel_config(backend="multiprocessing", n_jobs=2):
        done = list(run_blocks(lambda block: (block, os.getpid()), range(4), 1.0))
    blocks, processes = zip(*done, strict=True)
    assert blocks == (0, 1, 2, 3)
    assert os.getpid() not in processes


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
