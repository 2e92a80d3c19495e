"""The examples in the README, the manual and ``examples/`` run as they are printed."""

import re
import runpy
from functools import partial
from pathlib import Path

import jax
import pytest
from glum import GeneralizedLinearRegressor
from sklearn.linear_model import ElasticNet, Lasso, LogisticRegression, Ridge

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
    shares = re.findall(r"accuracy.*: ([\d.]+)%", output)
    assert len(shares) == output.count("accuracy") > 0
    assert min(map(float, shares)) > 90


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_conversion_of_strengths_to_scikit_learn_and_glum():
    (X, y), a, b = data("binary"), 6, 5
    n, ratio = len(y), a / (a + 2 * b)
    squares, logistic = (loss + jl.l1(a) + jl.l2(b) for loss in (jl.squared_error, jl.logistic01))
    glum = partial(GeneralizedLinearRegressor, l1_ratio=ratio, gradient_tol=1e-10)
    for ours, theirs in [
        (jl.ridge(b), Ridge(alpha=b)),
        (jl.lasso(a), Lasso(alpha=a / 2 / n, tol=1e-12)),
        (squares, ElasticNet(alpha=(a / 2 + b) / n, l1_ratio=ratio, tol=1e-12)),
        (logistic, LogisticRegression(C=1 / (a + 2 * b), l1_ratio=ratio, solver="saga", tol=1e-12)),
        (squares, glum(alpha=(a / 2 + b) / n)),
        (logistic, glum(alpha=(a + 2 * b) / n, family="binomial")),
        (jl.poisson + jl.l1(a) + jl.l2(b), glum(alpha=(a + 2 * b) / n, family="poisson")),
    ]:
        assert_close(jl.fit(ours, X, y).coef, theirs.fit(X, y).coef_.ravel(), 1e-6)


def test_the_reference_has_every_public_name():
    assert set(jl.__all__) <= set(re.findall(r"`(\w+)", (ROOT / "docs" / "api.md").read_text()))
