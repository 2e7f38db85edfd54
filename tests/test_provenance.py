"""Nothing stored outlives the code or the input that made it."""

import ast
import json
import os
import shutil
import subprocess
import sys

import pytest

from popgen import PopgenError, provenance, storage
from popgen.provenance import PACKAGE, code_digest, dependencies


def python(code, folder, **environment):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    inherited |= {"PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=folder, env=inherited | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture
def copy(tmp_path):
    """popgen, with a compiled function that takes a constant from two files away."""
    package = shutil.copytree(PACKAGE, tmp_path / "popgen", ignore=shutil.ignore_patterns("__pycache__"))
    (package / "far.py").write_text("VALUE = 1\n")
    (package / "near.py").write_text("from .far import VALUE\n")
    compiled = "import numba\n{}\n@numba.njit(cache=True)\ndef value():\n    return VALUE\n"
    (package / "top.py").write_text(compiled.format("from .near import VALUE"))
    (tmp_path / "theirs.py").write_text(compiled.format("VALUE = 0"))
    return package


CALL = "from popgen.top import value; print([value(), len(value.stats.cache_hits)])"


def test_a_function_is_compiled_again_when_what_it_imports_changes_and_only_then(copy):
    edit_after_import = "import popgen.far; open('popgen/far.py', 'w').write('VALUE = 2'); "
    assert python(edit_after_import + CALL, copy.parent) == [1, 0]
    assert python(CALL, copy.parent) == [2, 0]
    (copy / "report.py").write_text("")
    theirs = "; import theirs; assert 'numba.' in type(theirs.value._cache._impl.locator).__module__"
    assert python(CALL + theirs, copy.parent) == [2, 1]


def test_compiling_needs_no_writable_install_or_home(copy):
    # Files where the folders would go, since permissions do not bind root.
    for blocked in (copy / "__pycache__", home := copy.parent / "home"):
        blocked.write_text("")
    assert python(CALL, copy.parent, HOME=str(home), XDG_CACHE_HOME=str(home)) == [1, 0]


def test_help_waits_for_no_numerical_library():
    code = "import sys, popgen.cli; print(len({'numba', 'numpy'} & sys.modules.keys()))"
    assert python(code, PACKAGE.parent) == 0


def test_dependencies_are_those_that_pythons_parser_finds():
    direct = {path.stem: set() for path in PACKAGE.glob("*.py")}
    for module, names in direct.items():
        for node in ast.walk(ast.parse((PACKAGE / f"{module}.py").read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and (node.level or node.module.startswith("popgen")):
                names |= {node.module.rpartition(".")[2]} if node.module else {a.name for a in node.names}
    for module in direct:
        expected = {module}
        while more := set().union(*(direct[name] for name in expected)) & direct.keys() - expected:
            expected |= more
        assert dependencies(module) == expected


@pytest.mark.parametrize("module", ["sim_coalescent", "gan_numba", "genome_prepare", "er_counts"])
def test_editing_a_report_recompiles_and_rereads_nothing(module):
    assert not [name for name in dependencies(module) if "report" in name]


class Builder:
    def __init__(self, folder):
        self.folder, self.source, self.builds, self.meanwhile = folder, folder / "input.txt", 0, None
        self.source.write_text("first")

    def prepare(self):
        def build(path):
            self.builds += 1
            if self.meanwhile:
                self.source.write_text(self.meanwhile)
            path.write_text(self.source.read_text())

        build.__module__ = "popgen.tables"
        return storage.prepared(self.folder / "cache", "test", [{"file": self.source}], build)


def test_a_prepared_file_follows_the_code(tmp_path, monkeypatch):
    builder, before = Builder(tmp_path), code_digest()
    builder.prepare()
    monkeypatch.setitem(provenance._imported, "report", "# edited")
    builder.prepare()
    assert builder.builds == 1 and code_digest() != before
    monkeypatch.setitem(provenance._imported, "errors", "# edited")
    builder.prepare()
    assert builder.builds == 2


@pytest.mark.parametrize("damaged", ["", "fir", "fixst"])
def test_a_damaged_prepared_file_is_made_again(tmp_path, damaged):
    builder = Builder(tmp_path)
    builder.prepare().write_text(damaged)
    assert builder.prepare().read_text() == "first"
    assert len(list((tmp_path / "cache").glob("[!.]*"))) == 1


def test_an_input_that_changes_while_it_is_read_is_not_cached(tmp_path):
    builder = Builder(tmp_path)
    builder.meanwhile = "second"
    with pytest.raises(PopgenError, match=r"input\.txt: changed while"):
        builder.prepare()
    builder.meanwhile = None
    builder.source.write_text("first")
    assert builder.prepare().read_text() == "first"
