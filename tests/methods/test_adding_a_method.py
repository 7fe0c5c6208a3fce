"""One new module in methods/ is all that it takes for a method to work by its name everywhere."""

import json
import os
import shutil
import subprocess
import sys

from helpers import ROOT

MODULE = """
from dataclasses import dataclass

from ll_pretrain.methods.about import About
from ll_pretrain.methods.base import Method


@dataclass
class Halting(Method):
    share: float = 0.5

    about = About("half-step", "a shorter step", "takes only a part of each step")

    def loss(self, context, batch):
        return self.share * super().loss(context, batch)
"""
PROGRAM = """
import json, sys
from typer.testing import CliRunner
from ll_pretrain.cli.main import app

found = {"help": CliRunner().invoke(app, ["compare", "--help"], terminal_width=999).output}
found["help loads torch"] = "torch" in sys.modules

import ll_pretrain as llp
from ll_pretrain.methods.registry import describe
from ll_pretrain.testing.tasks import toy_vectors

results = llp.run_study(toy_vectors(0), "mlp(width=4)", method=["finetune", "half-step(share=0.25)"], seeds=1)
found["labels"] = list(results.runs["method"])
found["legend"] = list(results.cells())
found["summary"] = describe(found["labels"][1]).summary
found["docstring"] = llp.run_study.__doc__
print(json.dumps(found))
"""


def test_a_method_in_a_new_module_is_found_by_itself(tmp_path):
    package = shutil.copytree(ROOT / "ll_pretrain", tmp_path / "ll_pretrain")
    (package / "methods/halting.py").write_text(MODULE)
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    found = json.loads(done.stdout)
    assert found["labels"] == ["finetune", "half-step(share=0.25)"]
    assert found["legend"] == ["fine-tuning", "a shorter step"]
    assert found["summary"] == "takes only a part of each step"
    assert '"half-step"' in found["docstring"]
    assert "half-step" in found["help"]
    assert not found["help loads torch"]
