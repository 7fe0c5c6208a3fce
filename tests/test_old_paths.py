"""Programs, notebooks and stores of version 0.1.0 go on working, wherever its modules are now.

fixtures/0.1.0/ never changes. Its modules.txt lists each module of that version with its public names.
"""

import json
import os
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from helpers import ROOT

import ll_pretrain as llp
from ll_pretrain.core.old_paths import NEW_PATHS, OLD_HOMES
from ll_pretrain.reports.guards import remove_earlier

RELEASE = "6bd3bba"
FIXTURES = Path(__file__).parent / "fixtures" / "0.1.0"
MODULES = {module: names for module, *names in map(str.split, (FIXTURES / "modules.txt").read_text().splitlines())}


def python(*words, cwd=None, **variables):
    done = subprocess.run([sys.executable, *words], cwd=cwd, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_released_name_can_be_imported():
    missing = []
    for module, names in MODULES.items():
        exec(f"from {module} import *", starred := {})
        missing += [f"{module}.{name}" for name in names if name not in starred]
    assert not missing


def test_an_old_path_gives_the_module_itself():
    for old, new in NEW_PATHS.items():
        if old != "ll_pretrain.data.benchmarks":
            assert import_module(old) is import_module(new)
            assert import_module(new).__spec__.name == new
    assert import_module("ll_pretrain.data.benchmarks").Benchmark is llp.Benchmark


def test_old_paths_are_attributes_without_being_imported():
    python("-c", "\n".join(["import ll_pretrain", *NEW_PATHS, "ll_pretrain.data.benchmarks.benchmark"]))


@pytest.mark.parametrize("package", ["ll_pretrain", "ll_pretrain.studies", "ll_pretrain.data.benchmarks"])
def test_a_name_that_never_was_is_refused(package):
    assert not hasattr(import_module(package), "nothing")
    with pytest.raises(ModuleNotFoundError):
        import_module(f"{package}.nothing")


def test_remove_earlier_removes_our_pages_and_no_file_of_the_users(tmp_path):
    out = shutil.copytree(ROOT / "outputs/quickstart", tmp_path / "report")
    (out / "figure-99.png").write_bytes(b"mine")
    remove_earlier(out)
    assert [path.name for path in out.iterdir() if path.suffix in (".png", ".html", ".md")] == ["figure-99.png"]
    assert (out / "scores.csv").exists()


@pytest.mark.slow
def test_the_released_quickstart_notebook_runs(tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    parameters = ["-p", "scale", "smoke", "-p", "seeds", "1", "-p", "out", "report"]
    python("-m", "papermill", FIXTURES / "quickstart.ipynb", "out.ipynb", *parameters, cwd=tmp_path, PATH=path)
    assert {"report.html", "scores.csv", "claims.csv"} <= {file.name for file in (tmp_path / "report").iterdir()}


@pytest.fixture
def installed(tmp_path):
    """The release is run, since the key of a user's code depends on the versions of Python and of the libraries."""
    archive = ["git", "archive", "--output", tmp_path / "release.zip", RELEASE, "ll_pretrain"]
    if not shutil.which("git") or subprocess.run(archive, cwd=ROOT, capture_output=True).returncode:
        pytest.skip(f"the commit {RELEASE} is not in this copy's history")
    shutil.unpack_archive(tmp_path / "release.zip", tmp_path / "site-packages")
    return tmp_path / "site-packages"


FINGERPRINTS = """
import inspect, pkgutil, sys
from ll_pretrain.fingerprints import fingerprint
for name in sys.argv[1:]:
    if inspect.isclass(value := pkgutil.resolve_name(name)) or inspect.isfunction(value):
        print(name, fingerprint([value, value]))
"""


@pytest.mark.slow
def test_merged_modules_keep_the_fingerprints_of_their_classes_and_functions(installed, tmp_path):
    merged = {new for new, _ in OLD_HOMES}
    names = [f"{old}:{name}" for old, names in MODULES.items() if NEW_PATHS.get(old, old) in merged for name in names]
    then, now = (python("-c", FINGERPRINTS, *names, cwd=tmp_path, PYTHONPATH=str(root)) for root in (installed, ROOT))
    assert "ll_pretrain.methods.fisher:fisher_diagonal" in now and " None" not in now
    assert now.splitlines() == then.splitlines()


@pytest.mark.slow
def test_stages_have_the_keys_that_the_release_gives_them(installed, tmp_path):
    def keys(root):
        places = {"PYTHONPATH": str(root), "IPYTHONDIR": str(tmp_path / "ipython")}
        found = json.loads(python(FIXTURES / "program.py", tmp_path / "store", **places).splitlines()[-1])
        assert Path(found["package"]).parent.parent.samefile(root)
        return found["keys"]

    assert keys(installed) == keys(ROOT)
