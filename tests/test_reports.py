import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from helpers import IMAGES, ROOT, command, image_study
from hypothesis import given
from hypothesis import strategies as st
from shared_kernel import command_here

from ll_pretrain.cli.main import main
from ll_pretrain.cli.options import read_parameters
from ll_pretrain.papers.pretraining import PretrainingClaims
from ll_pretrain.reports.catalogue import experiments
from ll_pretrain.reports.claims import Claim, forgets_less
from ll_pretrain.reports.pages import markdown_table, notebook_markdown, to_html
from ll_pretrain.reports.render import USER_ERRORS
from ll_pretrain.store.stages import Store

HOSTILE = ["<script>alert(1)</script>", "=1+1", "$x_$"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name == "src" or (name, tag) == ("href", "link")]

    def handle_data(self, data):
        self.text += data


def tables_and_text(folder):
    paths = [*folder.rglob("*.csv"), folder / "README.md", folder / "provenance.json"]
    return {path.relative_to(folder): path.read_text(encoding="utf-8") for path in paths}


@pytest.mark.parametrize("name", experiments())
def test_every_experiment_runs_at_smoke_scale_and_redraws_the_same(name, tmp_path):
    out = tmp_path / "a b=c"
    run, seeds = (command, [4, 5]) if name == "quickstart" else (command_here, [4])
    done = run("run", name, "--scale", "smoke", "-p", "seeds", seeds, "--out", out, "--store", tmp_path / "s =")
    assert done.returncode == 0, done.stderr

    files = "report.ipynb report.html README.md provenance.json scores.csv summary.csv claims.csv figure-1.png"
    assert set(files.split()) <= {path.name for path in out.iterdir()}
    page = Page((out / "report.html").read_text(encoding="utf-8"))
    assert "numbers mean nothing" in page.text
    assert "import " not in page.text
    assert "script" not in page.tags
    assert page.addresses
    assert all(address.startswith("data:") for address in page.addresses)
    assert set(pd.read_csv(out / "claims.csv")["verdict"]) == {"untested"}
    assert set(pd.read_csv(out / "scores.csv")["seed"]) == set(seeds)
    assert json.loads((out / "provenance.json").read_text())["scale"] == "smoke"
    assert not any(str(tmp_path).encode() in path.read_bytes() for path in out.rglob("*.*"))

    done = command_here("render", out, "--out", again := tmp_path / "again")
    assert done.returncode == 0, done.stderr
    assert not Store().folder.exists()
    assert tables_and_text(again) == tables_and_text(out)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run quickstart -p seedz 3", "Did you mean 'seeds'"),
        ("run quickstrat", "Did you mean 'quickstart'"),
        ("run quickstart --scale huge", "Unknown scale"),
        ("run quickstart -p seeds", "takes a name and a value"),
        ("run quickstart -p seeds [1,", "not valid YAML"),
        ("run quickstart --sedes 3", "Unexpected option"),
        ("run quickstart --scale smoke -p lr [1,2]", "one value of lr"),
        ("run quickstart --scale smoke -p seeds 0", "seeds must be a whole number"),
    ],
)
def test_a_mistake_exits_2_with_one_message(words, message, tmp_path):
    done = (command if "seeds 0" in words else command_here)(*words.split(), cwd=tmp_path)
    assert done.returncode == 2
    assert re.fullmatch(f"Error: .*{message}.*\n", done.stderr)


def test_plain_papermill_runs_an_experiment_with_the_same_guards(tmp_path):
    def papermill(*parameters):
        words = [ROOT / "nbs/experiments/quickstart.ipynb", "out.ipynb", "-p", "scale", "smoke", "-p", *parameters]
        path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        return subprocess.run(
            ["papermill", *words], cwd=tmp_path, env=os.environ | path, capture_output=True, text=True
        )

    out = shutil.copytree(ROOT / "outputs/quickstart", tmp_path / "outputs" / "runs" / "quickstart")
    assert "Did you mean 'seeds'" in papermill("seedz", "1").stderr
    assert papermill("seeds", "1").returncode == 0
    assert json.loads((out / "provenance.json").read_text())["parameters"] == {"scale": "smoke", "seeds": 1}
    assert sorted(path.name for path in out.glob("*report.*")) == ["earlier-report.ipynb", "report.html"]
    executed = notebook_markdown(nbformat.read(tmp_path / "out.ipynb", as_version=4), lambda _: "figure")
    assert re.sub(r"figure-\d+\.png", "figure", (out / "README.md").read_text(encoding="utf-8")) == executed


@pytest.mark.parametrize("name", ["README.md", "report.ipynb"])
def test_a_folder_of_other_files_is_left_alone(name, tmp_path, capsys):
    (tmp_path / name).write_text("mine")
    with pytest.raises(SystemExit, match="2"):
        main(["run", "quickstart", "--out", str(tmp_path)])
    assert "left alone" in capsys.readouterr().err
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize("word", ["--help", "list", "store", "inspect examples/tickets.csv"])
def test_looking_does_not_import_torch(word, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    done = command(*word.split(), cwd=ROOT)
    assert done.returncode == 0
    assert "typer" in done.stderr
    assert not re.search(r"\| +torch$", done.stderr, re.MULTILINE)


def test_parameters_are_yaml_with_python_s_floats():
    words = ["-p", "lr", "1e-3", "-p", "seeds", "[4, 5]", "-p", "batch-size", "8", "-p", "model", "a b=c"]
    assert read_parameters(words) == ({"lr": 0.001, "seeds": [4, 5], "batch_size": 8, "model": "a b=c"}, [])


def test_names_stay_text_in_pages_spreadsheets_and_plots(tmp_path):
    results = image_study([replace(task, name=name) for task, name in zip(IMAGES, HOSTILE, strict=False)])
    page = Page(to_html(markdown_table(results.tasks)))
    assert not page.tags & {"script", "math"}
    assert all(name in page.text for name in HOSTILE)
    results.save(tmp_path)
    cells = [
        cell for path in tmp_path.glob("*.csv") for row in csv.reader(path.read_text().splitlines()) for cell in row
    ]
    assert "'=1+1" in cells
    assert not any(cell.startswith("=") for cell in cells)
    figure = results.plot("matrices")
    figure.savefig(io.BytesIO())  # read as a formula, $x_$ would fail here
    assert figure.axes[0].get_xticklabels()[2].get_text() == r"\$x_\$"


@given(st.text("ab1 _*`$|<>[]()!#\\&;~-.", min_size=1))
def test_any_text_survives_a_table(text):
    page = Page(to_html(markdown_table(pd.DataFrame({"x": [text]}))))
    assert page.tags == {"table", "thead", "tbody", "tr", "th", "td"}
    assert page.text.split() == ["x", *text.split()]


def test_no_verdict_on_one_seed_or_on_a_model_that_did_not_learn():
    def outcome(**settings):
        results = image_study(method=["er", "finetune"], **settings)
        return forgets_less("", "", results.select(method="er"), results.select(method="finetune")).outcome

    assert outcome(seeds=1, epochs=4) == "untested (one seed gives no interval)"
    assert outcome(seeds=3, lr=1e-9) == "untested (an arm did not beat the majority class)"
    judged = ("supported", "contradicted", "inconclusive", "inconclusive (so few seeds can tie exactly by luck)")
    assert outcome(seeds=3, epochs=4) in judged


@pytest.mark.parametrize(
    ("verdicts", "words"),
    [
        ("supported supported inconclusive", "no further benefit from knowledge"),
        ("supported supported contradicted", "shuffled weights forget less than pre-trained"),
        ("supported inconclusive supported", "Its knowledge matters"),
        ("supported supported supported", "Both scale and knowledge"),
        ("inconclusive supported supported", "No benefit is shown"),
        ("supported untested untested", "forgets less than the random one"),
        ("supported untested untested", "The shuffled control is untested"),
    ],
)
def test_the_explanation_follows_the_verdicts(verdicts, words):
    assert words in PretrainingClaims(*(Claim("", "", verdict=v) for v in verdicts.split())).explanation()


@pytest.mark.parametrize(
    "folder", sorted(p.parent for p in ROOT.glob("outputs/*/provenance.json")), ids=lambda p: p.name
)
def test_published_reports_are_current_and_name_no_machine_path(folder):
    from ll_pretrain.training.stage import TRAINING_VERSION

    assert json.loads((folder / "provenance.json").read_text())["training_version"] == TRAINING_VERSION
    fewest = {"reproduction": 3, "arora-reproduction": 1}.get(folder.name, 5)  # at full size, a seed takes hours
    assert pd.read_csv(folder / "summary.csv")["n"].min() >= fewest
    for path in folder.rglob("*.*"):
        if path.suffix != ".png":
            assert not re.search(rf"[ \"'](/tmp/|/home/|{re.escape(sys.prefix)})", path.read_text(encoding="utf-8"))


def test_compare_explains_on_request(tmp_path):
    files = [ROOT / "examples" / f"{name}.csv" for name in ("tickets", "reviews", "headlines")]
    words = ["--model", "cnn(width=8)", "--init", "random", "--method", "finetune", "--seeds", 1, "--out", tmp_path]
    done = command_here("compare", *files, *words, "--explain")
    assert done.returncode == 0, done.stderr
    assert "moved the weights by" in (tmp_path / "README.md").read_text(encoding="utf-8")
    ends = pd.read_csv(tmp_path / "landscape-interpolation.csv").query("alpha == 1")["loss"]
    stored = pd.read_csv(tmp_path / "scores.csv").query("eval_position == 1 and stage > 1")["loss"]
    assert list(ends) == pytest.approx(list(stored), rel=1e-4)


def test_every_kind_of_user_error_is_known_across_the_kernel():
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "ll_pretrain").rglob("*.py"))
    assert {"UserError", *re.findall(rf"class (\w+)\((?:{'|'.join(USER_ERRORS)})\)", source)} == USER_ERRORS
