"""The README's examples run, the pages' links lead somewhere, and the scorecard is that of the published reports."""

import re
import runpy
import shlex
import shutil

import pytest
from helpers import ROOT
from shared_kernel import command_here

import ll_pretrain as llp
from ll_pretrain.reports.catalogue import experiments

README = (ROOT / "README.md").read_text(encoding="utf-8")
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "outputs/README.md", *sorted(ROOT.glob("docs/*.md"))]
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", README, re.DOTALL)


@pytest.fixture
def in_a_copy(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


def commands():
    """Return the words of each of the README's commands, after `ll-pretrain`."""
    lines = [line for block in blocks("bash") for line in block.splitlines() if line.startswith("ll-pretrain")]
    return [shlex.split(line, comments=True)[1:] for line in lines]


@pytest.mark.download(MINILM)
@pytest.mark.usefixtures("in_a_copy")
def test_the_classifiers_examples_run_and_show_forgetting_and_its_remedy():
    for words in commands():
        if CHAT_MODEL not in words:
            done = command_here(*words)
            assert done.returncode == 0, done.stderr
    (code,) = blocks("python")
    exec(code, names := {})
    for results in (names["results"], llp.load_results("outputs/runs/compare")):
        runs = results.runs.set_index("method")
        assert runs["learning_accuracy"].min() > 0.8
        assert runs["forgetting"]["finetune"] > 0.9 and runs["forgetting"]["ranpac"] < 0.1


@pytest.mark.usefixtures("in_a_copy")
def test_the_chat_models_examples_run(talker):
    """A tiny random model takes the real one's place, so a verdict may go either way, but no command is refused."""
    assert "python examples/tune.py" in README
    script = (ROOT / "examples/tune.py").read_text(encoding="utf-8")
    exec(script.replace(CHAT_MODEL, talker.as_posix()).replace("lr=3e-4", "lr=3e-2"), {})
    of_chat = [words for words in commands() if CHAT_MODEL in words]
    assert [words[0] for words in of_chat] == ["diff", "repair"]
    for words in of_chat:
        done = command_here(*(talker if word == CHAT_MODEL else word for word in words))
        assert done.returncode in (0, 1) and "own answers" in done.stdout, done.stderr


def test_the_first_try_sets_parameters_that_its_experiment_has():
    (name,) = re.findall(r"duplicate `(.*?)\.ipynb`", README)
    changed = re.findall(r"`(\w+) = .*?`", README)
    assert changed and set(changed) <= set(experiments()[name].parameters)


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
