"""Each experiment runs, and shows what its page says."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from matplotlib import pyplot

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(name):
        with jax.numpy_rank_promotion("allow"):
            found = runpy.run_path(str(EXAMPLES / f"{name}.py"))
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


CODINGS = """
import json, runpy, sys
found = runpy.run_path(sys.argv[1])
json.dump([found["difference"], *map(list, found["gaps"].values())], open("found.json", "w"))
"""


def test_codings(tmp_path, monkeypatch):
    monkeypatch.delenv("XLA_FLAGS")  # its 100,000 steps need optimised code, and so a new process
    subprocess.run(
        [sys.executable, "-c", CODINGS, EXAMPLES / "codings.py"], cwd=tmp_path, check=True
    )
    difference, newton, raw, standardised = json.loads((tmp_path / "found.json").read_text())
    assert difference < 1e-10 and (tmp_path / "codings.png").exists()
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
