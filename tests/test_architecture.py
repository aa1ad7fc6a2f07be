"""Rules for the package's structure. import-linter checks the direction of imports between its layers."""

import ast
import graphlib
from collections import Counter
from pathlib import Path

import pytest

import recfast as rf

ROOT = Path(rf.__file__).parent
TREES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_bytes()
    )
    for path in ROOT.rglob("*.py")
}
MAX_MODULES_PER_PACKAGE = 13
PYSPARK_NAMES = {"_jvm"}  # recfast classes also define this name


def is_private(name):
    return name.startswith("_") and not name.startswith("__") and name != "_native"


def list_defined_names(tree):
    """Return the names of a module's functions, classes, variables and instance attributes."""
    nodes = list(ast.walk(tree))
    names = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    stored = [node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)]
    names |= {node.id for node in stored if isinstance(node, ast.Name)}
    return names | {
        node.attr for node in stored if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self"
    }


def find_private_accesses(tree, private_names):
    """Return the imports of private names, and the accesses to `private_names` that `tree` does not define."""
    foreign_names, accesses = private_names - list_defined_names(tree), []
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            accesses += [alias.name for alias in node.names if is_private(alias.name)]
        elif isinstance(node, ast.Attribute) and node.attr in foreign_names:
            accesses += [ast.unparse(node)] * (ast.unparse(node.value) not in ("self", "cls", "super()"))
    return accesses


def list_imports(node):
    """Yield the modules that `node` imports at run time, also inside functions."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (name if (name := f"{node.module}.{alias.name}") in TREES else node.module for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from list_imports(child)


def test_no_cross_module_private_access():
    private_names = {name for tree in TREES.values() for name in list_defined_names(tree) if is_private(name)}
    accesses = {module: find_private_accesses(tree, private_names - PYSPARK_NAMES) for module, tree in TREES.items()}
    assert {module: names for module, names in accesses.items() if names} == {}


@pytest.mark.parametrize("source", ["from module import _state", "model._state", "model._state = 1"])
def test_private_access_is_detected(source):
    assert find_private_accesses(ast.parse(source), {"_state"})


def test_no_import_cycles():
    graph = {module: set(list_imports(tree)) & TREES.keys() for module, tree in TREES.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == TREES.keys()  # raises CycleError


def test_package_module_count_is_within_limit():
    counts = Counter(path.parent for path in ROOT.rglob("*.py") if path.name != "__init__.py")
    assert {package: count for package, count in counts.items() if count > MAX_MODULES_PER_PACKAGE} == {}
