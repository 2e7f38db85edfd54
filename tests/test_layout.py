"""The package's shape: imports run one way, a class name has one meaning, only `cli` prints or exits."""

import ast
import graphlib
from collections import defaultdict
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "popgen"
MODULES = {path.stem: ast.parse(path.read_bytes()) for path in sorted(PACKAGE.glob("*.py"))}

#: Each stage, by its prefix, and the stages that it may import. Modules without a prefix are "shared".
STAGES = {
    "shared": {"shared"},
    "genome": {"shared", "genome"},
    "sim": {"shared", "genome", "sim"},
    "gan": {"shared", "genome", "sim", "gan"},
    "fit": {"shared", "genome", "sim", "gan", "fit"},
    "er": {"shared", "er"},
    "paper": {"shared", "genome", "sim", "gan", "fit", "er", "paper"},
}
#: These stand on top of all stages. `checks` is `popgen.check`, which takes a spec of either pipeline.
TOP = {"__init__", "__main__", "cli", "checks"}
OUTPUT_AND_EXIT = {"print", "pprint", "exit", "quit", "SystemExit", "sys.exit", "sys.stdout", "os._exit"}


def stage(module):
    prefix = module.partition("_")[0]
    return prefix if prefix in STAGES else "shared"


def imported_names(tree):
    """The dotted name of everything that is imported, inside functions too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = filter(None, ["popgen" if node.level else None, node.module])
            source = ".".join(parents)
            yield from (f"{source}.{alias.name}" for alias in node.names)


def imports(tree):
    """The modules of popgen that this one imports. Any may read the package's version."""
    paths = [name.split(".") for name in imported_names(tree) if name != "popgen.__version__"]
    names = [path[1] if path[1:] else "__init__" for path in paths if path[0] == "popgen"]
    return {name if name in MODULES else "__init__" for name in names}


def output_and_exit(tree):
    used = {ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Name | ast.Attribute)}
    names = used.union(imported_names(tree))
    return {name for name in names if name in OUTPUT_AND_EXIT or name.partition(".")[0] == "click"}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("def late():\n    from .errors import PopgenError", {"errors"}),
        ("from . import __version__, runs, spec", {"runs", "spec"}),
        ("import popgen.runs as runs, numpy", {"runs"}),
        ("from popgen import fit", {"__init__"}),
    ],
)
def test_every_form_of_import_is_seen(source, expected):
    assert imports(ast.parse(source)) == expected


def test_imports_run_one_way():
    upward = [
        f"{module} imports {other}"
        for module in sorted(MODULES.keys() - TOP)
        for other in sorted(imports(MODULES[module]))
        if other in TOP or stage(other) not in STAGES[stage(module)]
    ]
    assert upward == []


def test_imports_form_no_circle():
    graph = {module: imports(tree) for module, tree in MODULES.items()}
    # A circle raises CycleError, which names its modules.
    order = list(graphlib.TopologicalSorter(graph).static_order())
    assert order.index("errors") < order.index("cli")


def test_a_class_name_has_one_meaning():
    homes = defaultdict(list)
    for module, tree in MODULES.items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                homes[node.name].append(module)
    assert {name: modules for name, modules in homes.items() if len(modules) > 1} == {}


def test_only_cli_prints_or_exits():
    found = {module: names for module, tree in MODULES.items() if (names := output_and_exit(tree))}
    assert "sys.exit" in found.pop("cli")
    assert found == {}
