import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from simulated import model_of, quietly, regression, with_rare_level

import genboot as gb
from genboot import storage


@pytest.fixture(scope="module")
def model():
    return model_of("binomial", n=400, p=8)


@pytest.fixture(scope="module")
def generator(model):
    return gb.train(model, rng=0)


def test_a_generator_reloads_and_trains_further(generator, tmp_path):
    generator.save(tmp_path / "g")
    loaded = gb.load(tmp_path / "g", model_of("binomial", n=400, p=8))
    weights = np.random.default_rng(0).exponential(size=(3, 400))
    np.testing.assert_array_equal(loaded(weights), generator(weights))
    assert str(loaded.summary()) == str(generator.summary())
    further = loaded.train(max_steps=50)
    assert further.steps == generator.steps + 50
    assert further.audit.passed
    arrays = safetensors.numpy.load_file(tmp_path / "g")
    assert not any(400 in array.shape for array in arrays.values())


def test_other_data_and_other_models_are_refused(model, generator, tmp_path):
    generator.save(tmp_path / "g")
    X, y = regression("binomial", n=400, p=8)
    X[7, 2] += 1e-9
    others = model.replace(family="poisson"), model.replace(cluster=np.arange(400) // 2)
    for other in (gb.Model.from_arrays(X, y, "binomial"), *others):
        with pytest.raises(gb.GenbootError, match="fingerprint"):
            gb.load(tmp_path / "g", other)


def test_another_custom_loss_has_another_fingerprint():
    def made(power):
        return gb.Model.from_loss(lambda t, row: (row["y"] - t[0]) ** power, {"y": [1.0, 3]}, [0])

    assert made(2).fingerprint() == made(2).fingerprint() != made(4).fingerprint()


def test_damaged_and_newer_files_are_refused(model, generator, tmp_path, monkeypatch):
    generator.save(path := tmp_path / "g")
    whole = path.read_bytes()
    for damaged in (b"", whole[:100], whole[:-1], whole[:-1] + bytes([whole[-1] ^ 1])):
        path.write_bytes(damaged)
        with pytest.raises(gb.GenbootError, match="damaged"):
            gb.load(path, model)
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT_VERSION", storage.FORMAT_VERSION + 1)
        generator.save(path)
    with pytest.raises(gb.GenbootError, match="newer format"):
        gb.load(path, model)
    with pytest.raises(gb.GenbootError, match="Cannot read"):
        gb.load(tmp_path / "absent", model)


def test_an_interrupted_save_keeps_the_old_file(generator, tmp_path, monkeypatch):
    (path := tmp_path / "g").write_text("old")

    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr("os.fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        generator.save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("n", "options"),
    [
        (400, {"n_inner": 30}),
        (400, {"weights": gb.MovingBlock(7)}),
        (400, {"method": "generator"}),
        (4000, {"method": "generator", "n_subgroups": 150}),
    ],
    ids=str,
)
def test_a_saved_result_extends_to_the_longer_run(n, options, tmp_path):
    model = model_of("binomial", n, p=8)
    with quietly():
        gb.bootstrap(model, 60, rng=0, **options).save(tmp_path / "r")
        extended = gb.load(tmp_path / "r", model).extend(40)
        whole = gb.bootstrap(model, 100, rng=0, **options)
        np.testing.assert_allclose(extended.draws, whole.draws, atol=1e-5)
        np.testing.assert_allclose(extended.conf_int(0.8), whole.conf_int(0.8), atol=1e-4)
    assert extended.summary().facts == whole.summary().facts


def test_results_open_whole_without_their_model(tmp_path):
    with quietly():
        result = gb.bootstrap(gb.Model("event ~ x + group", with_rare_level(), "binomial"), 80, 10)
        curve = result.predict({"x": [0.0, 1, 2], "group": ["a"] * 3})
        for saved in (result, curve):
            saved.save(tmp_path / "r")
            gb.load(tmp_path / "r").save(tmp_path / "r")
            loaded = gb.load(tmp_path / "r")
            np.testing.assert_array_equal(loaded.draws, saved.draws)
            assert str(loaded.summary(kind="bca")) == str(saved.summary(kind="bca"))
            pd.testing.assert_frame_equal(loaded.band(), saved.band())
    with pytest.raises(gb.GenbootError, match="with its model"):
        loaded.extend(10)


def test_a_result_under_another_lam_is_refused(tmp_path):
    model = model_of(penalty="lasso", lam=0.01)
    gb.bootstrap(model, 20).save(tmp_path / "r")
    assert len(gb.load(tmp_path / "r", model).extend(5).draws) == 25
    with pytest.raises(gb.GenbootError, match="another model"):
        gb.load(tmp_path / "r", model.replace(lam=0.5))


def test_a_file_opens_where_logarithms_differ_in_their_last_bit(tmp_path, monkeypatch):
    from genboot.model.formula import functions

    votes = gb.datasets.load("anes96")
    model = gb.Model("age ~ log(income)", votes)
    gb.bootstrap(model, 40, rng=1).save(tmp_path / "boot")
    monkeypatch.setitem(functions.FUNCTIONS, "log", lambda x: np.nextafter(np.log(x), np.inf))
    elsewhere = gb.Model("age ~ log(income)", votes)
    assert not np.array_equal(elsewhere.design(), model.design())
    assert len(gb.load(tmp_path / "boot", elsewhere).extend(10).draws) == 50
    with pytest.raises(gb.GenbootError, match="fingerprints differ"):
        gb.load(tmp_path / "boot", gb.Model("age ~ sqrt(income)", votes))
