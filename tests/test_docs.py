"""The examples in the README, the manual and ``examples/`` run as they are printed."""

import re
import runpy
from pathlib import Path

import jax
import pytest
from sklearn.linear_model import Lasso, LogisticRegression, Ridge

import jaxlin as jl
from tests.support import assert_close, data

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page):
    text, scope = page.read_text(), {}
    with jax.numpy_rank_promotion("allow"):
        for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
            exec(block, scope)
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists()


def test_quickstart(capsys):
    runpy.run_path(str(ROOT / "examples" / "quickstart.py"))
    output = capsys.readouterr().out
    assert output.count("CONVERGED") == 3
    assert all(float(share) > 90 for share in re.findall(r"accuracy.*: ([\d.]+)%", output))


def test_the_conversion_of_strengths_to_scikit_learn():
    X, y = data("binary")
    for ours, theirs in [
        (jl.ridge(5), Ridge(alpha=5)),
        (jl.lasso(5), Lasso(alpha=5 / (2 * len(y)), tol=1e-12)),
        (
            jl.logistic01 + jl.l2(5),
            LogisticRegression(C=1 / 10, solver="newton-cholesky", tol=1e-12),
        ),
    ]:
        assert_close(jl.fit(ours, X, y).coef, theirs.fit(X, y).coef_.ravel(), 1e-7)
