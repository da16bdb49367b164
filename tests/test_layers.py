"""The shape of the code: its layers, what stays private, and what public names must have."""

import ast
import graphlib
import importlib
import inspect
import re
from pathlib import Path

import pytest

import kdstore

PACKAGE = Path(kdstore.__file__).parent
SHARED = {"errors", "typing", "display"}
STORE = {"store", "learning", "metrics", "__init__"}
BELOW = {
    "errors": set(),
    "typing": set(),
    "display": set(),
    "kernels": set(),
    "metrics": {"kernels"},
    "storage": set(),
    "tree": {"kernels", "storage"},
    "learning": {"kernels"},
    "store": {"kernels", "metrics", "storage", "tree", "learning"},
    "__init__": {"store"},
    "files": {*STORE, "storage"},
    "shards": {*STORE, "kernels"},
    "sklearn": {*STORE, "kernels"},
    "dask": {*STORE, "shards"},
    "plot": STORE,
    "cli": {"__init__", "learning", "files", "plot"},
    "__main__": {"cli"},
}
FOREIGN = {
    "sqlalchemy": {"storage"},
    "sqlite3": {"storage"},
    "numba": {"kernels"},
    "click": {"cli"},
}
PUBLIC = ["", ".files", ".learning", ".shards", ".dask", ".sklearn", ".plot"]


def name_of(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )


SOURCES = {name_of(p): ast.parse(p.read_text(encoding="utf-8")) for p in PACKAGE.rglob("*.py")}


def layer_of(module):
    return [*module.split("."), "__init__"][1]


def imports(module):
    """Every module that one imports, wherever in it and under whatever condition."""
    for node in ast.walk(SOURCES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                inner = f"{node.module}.{alias.name}"
                yield inner if inner in SOURCES else node.module


def test_every_module_is_in_a_known_layer():
    assert set(map(layer_of, SOURCES)) == set(BELOW)


@pytest.mark.parametrize("layer", BELOW)
def test_a_layer_imports_only_from_those_below_it(layer):
    modules = [module for module in SOURCES if layer_of(module) == layer]
    used = {layer_of(name) for module in modules for name in imports(module) if name in SOURCES}
    assert used <= BELOW[layer] | SHARED | {layer}


def test_there_is_no_import_cycle():
    graph = {module: set(imports(module)) & set(SOURCES) - {module} for module in SOURCES}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(SOURCES)


@pytest.mark.parametrize("library", FOREIGN)
def test_one_layer_knows_each_library(library):
    users = {m for m in SOURCES if any(name.split(".")[0] == library for name in imports(m))}
    assert set(map(layer_of, users)) == FOREIGN[library]


def test_no_module_touches_another_ones_private_names():
    allowed = {
        "_replace",
        "_asdict",
        "_fields",
        "_make",
        "_exit",
        "_lock",
    }  # of named tuples, os and Numba
    found = []
    for module, tree in SOURCES.items():
        nodes = list(ast.walk(tree))
        own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        own |= {n.attr for n in nodes if isinstance(n, ast.Attribute) and type(n.ctx) is ast.Store}
        for node in nodes:
            names = []
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in (
                "self",
                "super()",
            ):
                names = [node.attr] if node.attr not in own | allowed else []
            elif isinstance(node, ast.ImportFrom):
                names = [alias.name for alias in node.names]
            found += [f"{module}: {name}" for name in names if re.match("_[^_]", name)]
    assert found == []


def test_the_arena_stays_inside_the_tree():
    def mentions(tree):
        return any(isinstance(n, ast.Attribute) and n.attr == "arena" for n in ast.walk(tree))

    assert {layer_of(module) for module, tree in SOURCES.items() if mentions(tree)} == {"tree"}


def public_callables(module):
    own = [n for n, x in vars(module).items() if getattr(x, "__module__", "") == module.__name__]
    for name in getattr(module, "__all__", [name for name in own if not name.startswith("_")]):
        item = getattr(module, name)
        if getattr(item, "_is_protocol", False):  # documented by the classes that meet it
            continue
        if inspect.isfunction(item) or inspect.isclass(item):
            yield name, item
        for inner, member in vars(item).items() if inspect.isclass(item) else ():
            member = getattr(member, "fget", None) or getattr(member, "__func__", member)
            ours = inspect.isfunction(member) and member.__module__.startswith("kdstore")
            if ours and not inner.startswith("_"):
                yield f"{name}.{inner}", member


@pytest.mark.parametrize("name", PUBLIC)
def test_every_public_name_has_a_docstring_and_no_any(name):
    found = dict(public_callables(importlib.import_module(f"kdstore{name}")))
    assert [name for name, item in found.items() if not item.__doc__] == []
    functions = {name: item for name, item in found.items() if inspect.isfunction(item)}
    for label, function in functions.items():
        written = ast.parse(inspect.cleandoc("\n" + inspect.getsource(function))).body[0]
        signature = ast.unparse(written.args) + ast.unparse(written.returns)
        assert not re.search(r"\bAny\b", signature), label
