import errno
import runpy
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

from genboot import kernels


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a kernel as a new process would. Returns its value and whether the cache served it."""
    (tmp_path / "constants.py").write_text("VALUE = 1")
    (tmp_path / "kernel.py").write_text(
        "from genboot.constants import VALUE\ndef kernel():\n    return VALUE"
    )
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(kernels, "__file__", str(tmp_path / "kernels.py"))

    def run():
        kernels._stamp.cache_clear()
        constants = SimpleNamespace(**runpy.run_path(str(tmp_path / "constants.py")))
        monkeypatch.setitem(sys.modules, "genboot.constants", constants)
        names = {"__name__": __name__}
        exec(compile((tmp_path / "kernel.py").read_text(), tmp_path / "kernel.py", "exec"), names)
        kernel = kernels.cached_kernel()(names["kernel"])
        return kernel(), bool(kernel.stats.cache_hits)

    yield run
    kernels._stamp.cache_clear()


def failing(code):
    def fail(*_, **__):
        raise OSError(code, "refused")

    return fail


def test_another_file_or_version_is_not_served_old_code(run, tmp_path, monkeypatch):
    assert [run(), run()] == [(1, False), (1, True)]
    (tmp_path / "constants.py").write_text("VALUE = 2")
    assert [run(), run()] == [(2, False), (2, True)]
    monkeypatch.setattr(kernels, "__version__", "99")
    assert run() == (2, False)


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_an_entry_that_was_cut_short_is_replaced(run, tmp_path, suffix, share):
    run()
    (entry,) = tmp_path.rglob(f"*.{suffix}")
    entry.write_bytes(entry.read_bytes()[: int(share * entry.stat().st_size)])
    assert [run(), run()] == [(1, False), (1, True)]


def test_a_kernel_runs_where_no_folder_is_writable(run, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", failing(errno.EROFS))
    monkeypatch.setattr("os.makedirs", failing(errno.EROFS))
    assert run() == (1, False)
    assert not list(tmp_path.rglob("*.nbi"))


def test_a_disk_that_fills_after_the_index_leaves_no_old_code(run, tmp_path, monkeypatch):
    run()
    (tmp_path / "constants.py").write_text("VALUE = 2")
    monkeypatch.setattr(IndexDataCacheFile, "_save_data", failing(errno.ENOSPC))
    assert [run(), run()] == [(2, False), (2, False)]


def test_no_kernel_uses_the_plain_cache():
    sources = Path(kernels.__file__).parent.rglob("*.py")
    assert not [path for path in sources if "cache=True" in path.read_text(encoding="utf-8")]
