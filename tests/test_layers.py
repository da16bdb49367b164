import ast
from pathlib import Path

import pytest

import kdstore

PACKAGE = Path(kdstore.__file__).parent
BELOW = {"errors": set(), "kernels": {"errors"}}
BELOW["metrics"] = {"errors", "kernels"}
BELOW["storage"] = {"errors"}
BELOW["tree"] = {"errors", "kernels", "storage"}
BELOW["learning"] = {"errors", "kernels"}
BELOW["store"] = {"errors", "kernels", "metrics", "storage", "tree", "learning"}
FOREIGN = {
    "sqlalchemy": {"storage"},
    "sqlite3": {"storage"},
    "numba": {"kernels"},
    "click": {"cli"},
}


def imports(layer):
    for path in [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".") for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)


@pytest.mark.parametrize("layer", BELOW)
def test_a_layer_imports_only_from_those_below_it(layer):
    used = {parts[1] for parts in imports(layer) if parts[0] == "kdstore"}
    assert used <= BELOW[layer] | {layer, "typing", "display"}


@pytest.mark.parametrize("library", FOREIGN)
def test_one_layer_knows_each_library(library):
    layers = {path.stem for path in PACKAGE.iterdir()}
    assert {x for x in layers if any(parts[0] == library for parts in imports(x))} == FOREIGN[
        library
    ]
