import ast
import graphlib
import re
from pathlib import Path

import pytest

import jaxlin as jl

PACKAGE = Path(jl.__file__).parent
LAYERS = [
    *(
        "core",
        "interpreter",
        "models",
        "autodiff",
        "inputs",
        "matrices",
        "data",
        "objectives",
        "steps",
    ),
    *("status", "solvers"),
    *("problems", "coordinates", "results", "routes", "fitting", "analysis", "inference"),
]


def imported_layers(path):
    tree = ast.parse(path.read_text())
    modules = [node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    return {module.split(".")[1] for module in modules if module.startswith("jaxlin.")}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_from_those_before_it(layer):
    for path in (PACKAGE / layer).glob("*.py"):
        assert imported_layers(path) <= set(LAYERS[: LAYERS.index(layer) + 1]), path


def test_every_folder_is_a_layer_of_readable_size():
    folders = {path.parent.name for path in PACKAGE.glob("*/*.py")}
    assert folders == set(LAYERS)
    for layer in LAYERS:
        assert len(list((PACKAGE / layer).glob("[a-z]*.py"))) <= 15, layer


def test_no_import_runs_in_a_circle():
    """Imports inside functions count too, though not those that only name a type."""
    graph = {}
    for path in PACKAGE.glob("*/[a-z]*.py"):
        statements = [
            node for node in ast.parse(path.read_text()).body if not isinstance(node, ast.If)
        ]
        imports = [
            n for each in statements for n in ast.walk(each) if isinstance(n, ast.ImportFrom)
        ]
        graph[f"jaxlin.{path.parent.name}.{path.stem}"] = {
            name for n in imports for name in (n.module, *(f"{n.module}.{a.name}" for a in n.names))
        }
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= set(graph)


def test_the_closed_forms_share_no_solver_code():
    assert imported_layers(PACKAGE / "closed_form.py") <= {"core", "inputs", "matrices"}


def test_the_engine_knows_no_loss_and_no_private_jax():
    for path in PACKAGE.glob("*/*.py"):
        assert not re.search(r"jax\._src|config\.update", path.read_text()), path
        named = re.search(r"models\.builtin|import builtin", path.read_text())
        assert not named or path.name == "contents.py", path
