"""Each experiment runs, and shows what its page says."""

import runpy
from pathlib import Path

import jax
import numpy as np
import pytest
from matplotlib import pyplot


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(name):
        with jax.numpy_rank_promotion("allow"):
            found = runpy.run_path(str(Path(__file__).parent.parent / "examples" / f"{name}.py"))
        assert (tmp_path / f"{name}.png").exists()
        return found

    monkeypatch.chdir(tmp_path)
    yield run
    pyplot.close("all")


def test_outlier(run):
    found = run("outlier")
    constant = {key: coef[0] for key, coef in found["coefs"].items()}
    assert found["disagreement"] < 1e-10
    assert abs(constant["outlier", "Huber"] - 56) < 1 < abs(constant["outlier", "ridge 300"] - 56)
    assert abs(constant["clean", "X'X + 10"] - constant["clean", "ridge 10"]) > 0.1


def test_codings(run):
    found = run("codings")
    newton, raw, standardised = found["gaps"].values()
    assert found["difference"] < 1e-10
    assert newton[6] < newton[5] ** 2 < newton[4] ** 4
    assert raw[-1] > 1 > 1e6 * standardised[-1]


def test_starts(run):
    fits = run("starts")["fits"]
    assert fits["logistic"].hits == 100
    assert [round(each.coef[0]) for each in fits["Tukey"].minima[:2]] == [4, -3]


def test_lda(run):
    found = run("lda")
    assert found["spreads"]["Gaussian", "LDA"] < 0.7 * found["spreads"]["Gaussian", "logistic"]
    for world, sign in ("Gaussian", -1), ("unequal covariances", 1), ("heavy tails", 1):
        assert np.sign(found["errors"][world, "LDA"] - found["errors"][world, "logistic"]) == sign


def test_l1_path(run):
    found = run("l1_path")
    assert found["cv"].converged.all() and found["errors"]["best"] < found["errors"]["weakest"]


def test_tuning(run):
    curves = run("tuning")["curves"]
    assert curves["validation"][-1] < 4 < curves["test"][-1] < curves["test"][0]
