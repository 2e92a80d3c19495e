import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import jaxlin as jl

PACKAGE = Path(jl.__file__).parent
LAYERS = ["core", "models", "data", "objectives", "solvers", "fitting", "analysis", "storage"]


def imported_layers(path):
    tree = ast.parse(path.read_text())
    modules = [node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    return {module.split(".")[1] for module in modules if module.startswith("jaxlin.")}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_from_those_before_it(layer):
    for path in (PACKAGE / layer).glob("*.py"):
        late = {"storage"} if path.name == "results.py" else set()  # within Fit.save
        assert imported_layers(path) - late <= set(LAYERS[: LAYERS.index(layer) + 1]), path


def test_the_closed_forms_share_no_solver_code():
    assert imported_layers(PACKAGE / "closed_form.py") == {"core", "data"}


def test_the_engine_knows_no_loss_and_no_private_jax():
    for path in PACKAGE.glob("*/*.py"):
        assert not re.search(r"jax\._src|config\.update", path.read_text()), path
        named = re.search(r"models\.builtin|import builtin", path.read_text())
        assert not named or path.parent.name == "storage", path


def test_importing_loads_no_optional_library():
    heavy = {"sklearn", "matplotlib", "pandas", "narwhals", "optax", "tqdm"}
    code = f"import sys, jaxlin; print(set(sys.modules) & {heavy})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
