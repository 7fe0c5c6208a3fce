"""The README's examples run, the pages' links lead somewhere, and the scorecard is that of the published reports."""

import re
import runpy
import shlex
import shutil
from functools import partial

import pytest
from helpers import ROOT
from shared_kernel import command_here

import ll_pretrain as llp
from ll_pretrain.reports.catalogue import experiments

README = (ROOT / "README.md").read_text(encoding="utf-8")
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "outputs/README.md", *sorted(ROOT.glob("docs/*.md"))]
BERT_TINY = "google/bert_uncased_L-2_H-128_A-2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", README, re.DOTALL)


@pytest.fixture
def in_a_copy(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.download(BERT_TINY)
@pytest.mark.usefixtures("in_a_copy")
def test_the_python_example_runs(capsys, monkeypatch):
    """With one seed, for time."""
    monkeypatch.setattr(llp, "run_study", partial(llp.run_study, seeds=1))
    (code,) = blocks("python")
    exec(code, names := {})
    assert names["results"].summary()["learning_accuracy"].min() > 0.6
    assert "forgetting" in capsys.readouterr().out


@pytest.mark.download(MINILM)
@pytest.mark.usefixtures("in_a_copy")
def test_the_commands_run():
    """With one method and one seed, for time."""
    lines = [line for block in blocks("bash") for line in block.splitlines() if line.startswith("ll-pretrain")]
    assert lines
    for words in (shlex.split(line, comments=True)[1:] for line in lines):
        done = command_here(*words, *["--method", "finetune", "--seeds", 1] * (words[0] == "compare"))
        assert done.returncode == 0, done.stderr


@pytest.mark.download(MINILM)
@pytest.mark.usefixtures("in_a_copy")
def test_the_how_to_runs_as_written():
    page = (ROOT / "docs/updating.md").read_text(encoding="utf-8")
    for line in "".join(re.findall(r"```bash\n(.*?)```", page, re.DOTALL)).splitlines():
        done = command_here(*shlex.split(line)[1:])
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
    tasks = llp.load_model("november").tasks
    assert tasks["tickets"] == ("account", "payments", "delivery", "returns")
    assert tasks["headlines"] == ("business", "science", "sport")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        titles = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_the_manual_names_every_parameter_of_the_papers_experiments():
    page = (ROOT / "docs/experiments.md").read_text(encoding="utf-8")
    names = {
        name
        for experiment in experiments().values()
        if not experiment.name.startswith("compare")
        for name in experiment.parameters
    }
    assert [name for name in names if f"`{name}`" not in page] == []


def test_the_scorecard_is_current_and_the_readme_has_its_comparison():
    card = runpy.run_path(str(ROOT / "tools/scorecard.py"))
    assert (ROOT / "outputs/README.md").read_text(encoding="utf-8") == card["scorecard"](), "run `make scorecard`"
    assert card["comparison"]() in README, "copy the table and its caption from outputs/README.md"
