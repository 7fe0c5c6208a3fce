"""A report is redrawn from its tables alone, and grows by the runs that it lacks."""

import io
import json
import shutil
from dataclasses import replace

import pandas as pd
import pytest
from helpers import IMAGES, RELEASED_REPORT, ROOT, image_study
from shared_kernel import command_here, execute_here, experiment, fresh_shell

import ll_pretrain as llp
from ll_pretrain.cli.main import main
from ll_pretrain.core.errors import Unfinished
from ll_pretrain.models import devices
from ll_pretrain.reports.catalogue import DRY_RUN, EXTEND, REDRAW, DryRun, experiments
from ll_pretrain.reports.claims import Claim
from ll_pretrain.reports.render import extending, render
from ll_pretrain.reports.report import Report
from ll_pretrain.testing.models import tiny_cnn

TASKS = IMAGES[:2]


def write(out, store, seeds, tasks=TASKS, **settings):
    """A report with a trial, a study and a landscape."""
    report, recipe = Report("quickstart", "smoke", str(out), str(store)), {"image_size": 8} | settings
    trials = report.trial(lambda: llp.run_study(tasks, tiny_cnn, seeds=[0], lr=[0.01, 0.1], **recipe))
    results = report.measure(lambda: llp.run_study(tasks, tiny_cnn, method=["finetune", "er"], seeds=seeds, **recipe))
    results.landscapes(8).interpolation(points=2)
    report.finish()
    return trials.trained + results.trained


def table(folder, name):
    found = pd.read_csv(folder / f"{name}.csv").drop(columns="seconds", errors="ignore")
    return found.sort_values(list(found)).reset_index(drop=True)


@pytest.fixture(scope="module")
def made_once(tmp_path_factory):
    return tmp_path_factory.mktemp("first")


@pytest.fixture
def first(made_once, tmp_path, monkeypatch):
    """A report of one seed, which a new report will extend. Each test gets a copy of it and of its store."""
    if not (made_once / "report").exists():
        write(made_once / "report", made_once / "first store", [1], precision="fp32")
    shutil.copytree(made_once, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv(EXTEND, str(tmp_path / "report"))
    return tmp_path / "report"


def test_an_extended_report_equals_an_unbroken_one(first, tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "_fastest_precision", lambda _: "bf16")  # another machine, which must not choose it
    monkeypatch.setattr("ll_pretrain.studies.schedule.describe_device", lambda _: "the other machine")
    assert write(first, tmp_path / "empty store", [1, 2]) == 3  # one first stage, and a second for each method
    assert len(list((tmp_path / "empty store" / "stages").iterdir())) == 3

    monkeypatch.delenv(EXTEND)
    write(whole := tmp_path / "whole", tmp_path / "first store", [1, 2], precision="fp32")
    for name in ("runs", "scores", "stages", "tasks", "summary", "landscape-interpolation", "trials/runs"):
        pd.testing.assert_frame_equal(table(first, name), table(whole, name))
    one, two = json.loads((first / "provenance.json").read_text())["parts"]
    assert (one["seeds"], two["seeds"], two["runs"]) == ([1], [2], 2)
    assert (one["hardware"][0][:3], two["hardware"]) == ("CPU", ["the other machine"])


def test_each_model_of_an_extended_report_keeps_its_own_precision(tmp_path, monkeypatch):
    def other_cnn():
        return tiny_cnn()

    def precisions(fastest, models, seeds):
        monkeypatch.setattr(devices, "_fastest_precision", lambda _: fastest)
        report = Report("quickstart", "smoke", str(tmp_path / "report"), str(tmp_path / "store"))
        report.measure(lambda: [llp.run_study(TASKS[:1], model, seeds=seeds, image_size=8) for model in models])
        report.finish()
        monkeypatch.setenv(EXTEND, str(tmp_path / "report"))
        return list(report.results.runs["precision"])

    assert precisions("fp32", [tiny_cnn], [1]) == ["fp32"]
    assert precisions("bf16", [tiny_cnn, other_cnn], [1]) == ["fp32", "bf16"]
    assert precisions("fp32", [tiny_cnn, other_cnn], [1, 2]) == ["fp32", "bf16", "fp32", "bf16"]


def test_so_does_each_length_of_training(tmp_path, monkeypatch):
    def precisions(fastest, seeds, five_epochs):
        def study():
            llp.run_study(TASKS[:1], tiny_cnn, seeds=seeds, image_size=8, epochs=1)
            llp.run_study(TASKS[:1], tiny_cnn, seeds=seeds, image_size=8, epochs=5, **five_epochs)

        monkeypatch.setattr(devices, "_fastest_precision", lambda _: fastest)
        report = Report("quickstart", "smoke", str(tmp_path / "report"), str(tmp_path / "store"))
        report.measure(study)
        report.finish()
        monkeypatch.setenv(EXTEND, str(tmp_path / "report"))
        return sorted(report.results.runs[["epochs", "precision"]].itertuples(index=False, name=None))

    assert precisions("bf16", [1], {"precision": "fp32"}) == [(1, "bf16"), (5, "fp32")]
    assert precisions("bf16", [1, 2], {}) == [(1, "bf16"), (1, "bf16"), (5, "fp32"), (5, "fp32")]


def test_a_report_that_lacks_nothing_trains_nothing(first, tmp_path):
    before = table(first, "landscape-interpolation")
    assert write(first, tmp_path / "empty store", [1]) == 0
    assert not (tmp_path / "empty store").exists()
    pd.testing.assert_frame_equal(table(first, "landscape-interpolation"), before)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"epochs": 2}, "a run with epochs 1, not 2"),
        ({"precision": "bf16"}, "precision fp32, not bf16"),
        ({"tasks": [replace(TASKS[0], train=TASKS[0].train[1:]), TASKS[1]]}, "its data"),
    ],
)
def test_other_settings_or_data_are_refused_before_training(first, tmp_path, change, message):
    before = (first / "runs.csv").read_bytes()
    with pytest.raises(llp.UserError, match=message):
        write(first, tmp_path / "empty store", [1, 2], **change)
    assert not (tmp_path / "empty store").exists()
    assert (first / "runs.csv").read_bytes() == before


def test_only_parameters_that_add_runs_may_change(first):
    quickstart = experiments()["quickstart"]
    assert extending(quickstart, first, {"seeds": [4, 1]})["seeds"] == [1, 4]
    assert extending(quickstart, first, {"seeds": 3})["seeds"] == [1, 2, 3]
    with pytest.raises(llp.UserError, match="made with the scale's own epochs"):
        extending(quickstart, first, {"epochs": 3})
    with pytest.raises(llp.UserError, match="holds a report of quickstart"):
        extending(experiments()["pooling"], first, {})


def test_lists_are_joined_so_that_a_new_seed_reaches_every_benchmark(first):
    about = {"experiment": "remedies", "scale": "smoke", "parameters": {"benchmarks": ["split-cifar50"]}}
    (first / "provenance.json").write_text(json.dumps(about))
    (first / ".ll_pretrain-files.json").unlink()
    found = extending(experiments()["remedies"], first, {"benchmarks": "5-dataset"})
    assert found["benchmarks"] == ["split-cifar50", "5-dataset"]


def test_a_list_that_was_left_at_its_default_is_joined_too():
    found = extending(experiments()["model-comparison"], ROOT / "outputs/model-comparison", {"large_seeds": [4]})
    assert found["large_seeds"] == [1, 2, 3, 4]


def test_a_dry_run_looks_past_the_studies_that_are_there(first, monkeypatch):
    monkeypatch.setenv(DRY_RUN, "1")
    report, recipe = Report("quickstart", "smoke", str(first)), {"seeds": 1, "image_size": 8}
    report.measure(lambda: llp.run_study(TASKS, tiny_cnn, method=["finetune", "er"], **recipe))
    with pytest.raises(DryRun, match="Stages: 2 to train"):
        report.measure(lambda: llp.run_study(llp.Benchmark("more", lambda _: IMAGES[2:]), tiny_cnn, **recipe))
    with pytest.raises(DryRun, match="Nothing to train"):
        report.finish()


def test_a_table_that_a_page_reads_goes_with_it_even_if_it_is_not_listed(first, tmp_path, monkeypatch):
    monkeypatch.setenv(REDRAW, str(first))
    for name in ("read", "mine"):
        (first / f"{name}.csv").write_text("a\n1\n")
    report = Report("quickstart", "smoke", str(out := tmp_path / "elsewhere"))
    report.attached("read")
    report.finish()
    assert ((out / "read.csv").exists(), (out / "mine.csv").exists()) == (True, False)


def test_what_was_set_by_hand_is_not_forgotten(tmp_path, monkeypatch):
    report = Report("quickstart", "smoke", str(out := tmp_path / "by hand"))
    report.measure(lambda: llp.run_study(TASKS, tiny_cnn, seeds=[7], image_size=8, **report.given(epochs=2)))
    report.finish()
    assert extending(experiments()["quickstart"], out, {}) == {"scale": "smoke", "seeds": [7]}
    monkeypatch.setenv(REDRAW, str(out))
    assert Report("quickstart", "smoke", str(out)).changed == {"epochs": 2}


def test_planned_runs_are_checked_before_any_is_trained(tmp_path):
    def studies():
        llp.run_study(TASKS, tiny_cnn, seeds=2, image_size=8)
        llp.run_study(TASKS, tiny_cnn, method="er", seeds=1, image_size=8)

    def refuse(runs):
        raise llp.UserError(f"{len(runs)} runs are too many.")

    report = Report("quickstart", "smoke", str(tmp_path / "out"))
    assert [run.description["method"] for run in report.plan(studies)] == ["finetune", "finetune", "er"]
    with pytest.raises(llp.UserError, match="3 runs are too many"):
        report.measure(studies, check=refuse)
    assert not (tmp_path / "store").exists()


def test_a_redrawing_refuses_to_train(first, tmp_path, monkeypatch):
    monkeypatch.setenv(REDRAW, str(first))
    with pytest.raises(llp.UserError, match="Give this cell the tag 'measure'"):
        write(first, tmp_path / "store", [1])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "There is no file or folder"),
        (lambda folder: (folder / "provenance.json").unlink(), "it has no provenance.json"),
        (lambda folder: (folder / "provenance.json").write_text("[]"), "is damaged"),
    ],
)
def test_what_is_no_report_is_not_redrawn(first, damage, message, capsys):
    damage(first)
    with pytest.raises(SystemExit, match="2"):
        main(["render", str(first)])
    assert message in capsys.readouterr().err


def without_its_last_row(text):
    return text[: text.rindex("\n", 0, -1) + 1]


def with_another_score(text):
    scores = pd.read_csv(io.StringIO(text))
    scores.loc[len(scores) - 1, "score"] = 0.123
    return scores.to_csv(index=False)


TABLES = ["scores.csv", "validation_scores.csv", "runs.csv", "stages.csv", "tasks.csv"]
DAMAGE = [*((name, without_its_last_row) for name in TABLES), ("scores.csv", with_another_score)]


@pytest.mark.parametrize("source", [ROOT / "outputs/quickstart", RELEASED_REPORT], ids=["listed", "unlisted"])
@pytest.mark.parametrize(("name", "change"), [*DAMAGE, ("scores.csv", lambda text: text[:-3])])
def test_a_table_that_was_cut_or_edited_gives_no_numbers(source, name, change, tmp_path):
    folder = shutil.copytree(source, tmp_path / "report")
    (folder / name).write_text(change((folder / name).read_text("utf-8")), "utf-8")
    with pytest.raises(llp.UserError, match="is damaged"):
        llp.load_results(folder)
    for words in (["render", folder], ["run", "quickstart", "--extend", folder]):
        done = command_here(*words, "--out", tmp_path / "out")
        assert (done.returncode, "is damaged" in done.stderr) == (2, True)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["cola/cola-epochs.csv", "elmo-freeze/trials/scores.csv", "cola/provenance.json"])
def test_nor_does_any_other_file_that_a_page_rests_on(name, tmp_path):
    shutil.copytree(ROOT / "outputs" / name.partition("/")[0], folder := tmp_path / name.partition("/")[0])
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes().replace(b"1", b"2"))
    done = command_here("render", folder, "--out", tmp_path / "out")
    assert f"{name.partition('/')[2]} was cut short or edited" in done.stderr


def test_an_earlier_label_keeps_its_meaning_and_a_default_may_be_spelled_out():
    methods = llp.load_results(ROOT / "outputs/pretraining-text/trials").runs["method"]
    assert ("ewc(strength=100)" in set(methods), "ewc" in set(methods)) == (True, False)
    results = image_study(TASKS, method=["ewc", "ewc(strength=100)"])
    assert list(results.select(method="ewc(strength=auto)").runs["method"]) == ["ewc"]


@pytest.mark.parametrize("by_command", [False, True])
def test_a_failure_is_raised_once_the_report_is_written(by_command, tmp_path, monkeypatch):
    monkeypatch.setattr("ll_pretrain.reports.render.execute", execute_here)
    code = (
        "import helpers, ll_pretrain as llp; from ll_pretrain import lab; report = lab.Report('tiny', 'smoke', out)\n"
        "report.measure(lambda: llp.run_study(helpers.IMAGES[:1], helpers.tiny_cnn, seeds=1, image_size=8))\n"
        "report.finish(failure='No model was saved.')"
    )
    with pytest.raises(Unfinished, match=r"No model was saved\. The report is"):
        if by_command:
            render(experiment(tmp_path, code), {}, tmp_path / "out")
        else:
            exec(code, {"out": str(tmp_path / "out")})
    assert len(llp.load_results(tmp_path / "out").runs) == 1
    assert not list((tmp_path / "out").glob("*.txt"))


@pytest.fixture
def shell():
    with fresh_shell() as shell:
        yield shell


def test_a_cell_that_runs_again_replaces_what_it_entered(shell, tmp_path):
    def run(source, cell):
        shell.run_cell(source, store_history=True, cell_id=cell).raise_error()

    shell.user_ns.update(Report=Report, Claim=Claim, llp=llp, tasks=TASKS, net=tiny_cnn, out=str(tmp_path / "out"))
    run("report = Report('quickstart', 'smoke', out)", "setup")
    study = "report.measure(lambda: llp.run_study(tasks, net, seeds={}, image_size=8))"
    paths = "paths = report.attach('landscape-interpolation', report.results.landscapes(8).interpolation(points=2))"
    for seeds, claim in [([1, 2], "First"), ([1], "Second"), ([1], "Second")]:
        run(study.format(seeds), "study")
        run(paths, "paths")
        run(f"report.answer(Claim({claim!r}, ''))", "claim")
    run("report.finish()", "end")

    assert list(table(tmp_path / "out", "runs")["seed"]) == [1]
    assert list(table(tmp_path / "out", "claims")["claim"]) == ["Second"]
    assert list(table(tmp_path / "out", "landscape-interpolation")["alpha"]) == [0, 1]
    assert (tmp_path / "out" / "README.md").read_text("utf-8").count("Second.") == 1
    run("pass", "claim")
    assert shell.user_ns["report"].claims == []
