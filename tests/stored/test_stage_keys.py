"""A stage is found in the store by its key, so the key of the same work never changes.

fixtures/keys.json may only gain entries, which `make pins` adds.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile

import pytest
from helpers import FIXTURES, FORMAT_1, ROOT

import ll_pretrain as llp

RELEASE = "a9c39c3"
PINNED = FIXTURES / "keys.json"
FILES = [FORMAT_1 / "a.csv", FORMAT_1 / "b.csv"]
METHODS = ["finetune", "ewc", "ewc(strength=100)", "er", "er(per_class=2)", "joint", "l2sp", "agem", "lwf", "derpp"]
CASES = {
    **{method: {"method": method} for method in (*METHODS, "average")},
    **{
        f"{method}, growing": {"method": method, "heads": "growing"}
        for method in ("er-ace", "ncm", "lda", "ranpac(features=8)")
    },
    "shared head": {"heads": "shared"},
    "lstm": {"model": "lstm(width=2, embedding=2)"},
    "early stopping": {"epochs": 2, "patience": 1, "keep_best": False},
    "whole numbers as rates": {"lr": 1, "clip": 1, "weight_decay": 0, "method": "l2sp(strength=1)"},
    "sam": {"sam": 0.05, "optimizer": "sgd", "momentum": 0.5, "schedule": "linear"},
}


def keys(case, store):
    settings = {"model": "cnn(width=2, embedding=2)", "seeds": 1, "epochs": 1, "precision": "fp32"} | CASES[case]
    return list(llp.run_study(llp.load_tasks(*FILES), store=store, **settings).stages["key"])


@pytest.mark.parametrize("case", CASES)
def test_a_built_in_method_on_a_built_in_model_has_its_pinned_keys(case, tmp_path):
    assert keys(case, tmp_path) == json.loads(PINNED.read_text())[case]


@pytest.fixture
def released(tmp_path):
    """The release is run, since the keys of a user's code and of a checkpoint depend on the libraries' versions."""
    archive = ["git", "archive", "--output", tmp_path / "release.zip", RELEASE, "ll_pretrain"]
    if not shutil.which("git") or subprocess.run(archive, cwd=ROOT, capture_output=True).returncode:
        pytest.skip(f"the commit {RELEASE} is not in this copy's history")
    shutil.unpack_archive(tmp_path / "release.zip", tmp_path / "site-packages")
    return tmp_path / "site-packages"


@pytest.mark.slow
def test_a_users_own_methods_and_models_have_the_keys_that_the_release_gives_them(released, bert, llama, tmp_path):
    def keys_under(root):
        words = [sys.executable, ROOT / "tests/stored/user_program.py", tmp_path / "store", bert, llama, *FILES]
        places = {"PYTHONPATH": str(root), "IPYTHONDIR": str(tmp_path / "ipython")}
        done = subprocess.run(words, env=os.environ | places, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        found = json.loads(done.stdout.splitlines()[-1])
        assert found["package"].startswith(str(root / "ll_pretrain"))
        return found["keys"]

    then, now = keys_under(released), keys_under(ROOT)
    # The release scored other tokens of a text, so none of its language models' stages may be served.
    assert not set(then.pop("a language model")) & set(now.pop("a language model"))
    assert then == now


if __name__ == "__main__":
    pinned = json.loads(PINNED.read_text()) if PINNED.exists() else {}
    with tempfile.TemporaryDirectory() as folder:
        pinned |= {case: keys(case, folder) for case in CASES if case not in pinned}
    PINNED.write_text(json.dumps(pinned, indent=1) + "\n")
