"""Every writer replaces only what it can show that it wrote, and only once the new thing is whole."""

import errno
import json
import os
import shutil
import tempfile
from pathlib import Path

import pandas as pd
import pytest
from helpers import (
    DIALECTS,
    FORMAT_1,
    IMAGES,
    RELEASED_REPORT,
    ROOT,
    TEXTS,
    contents,
    image_study,
    language_study,
    text_study,
)
from shared_kernel import command_here, experiment, status

import ll_pretrain as llp
from ll_pretrain.cli.main import main
from ll_pretrain.reports.render import render
from ll_pretrain.reports.report import Report
from ll_pretrain.store.folders import Destination
from ll_pretrain.store.stages import Store
from ll_pretrain.testing.models import tiny_cnn

LIST = ".ll_pretrain-files.json"


def by_hand(out, overwrite=False, **tables):
    """A report as a notebook in JupyterLab writes it."""
    report = Report("quickstart", "smoke", str(out), overwrite=overwrite)
    report.measure(lambda: llp.run_study(IMAGES[:2], tiny_cnn, seeds=1, image_size=8))
    report.say("It forgets a little.")
    for name, table in tables.items():
        report.attach(name, table)
    report.finish()


@pytest.mark.parametrize("provenance", ["[]", '{"format": 1, "experiment": "mine"}', "not JSON"])
def test_another_tool_s_provenance_makes_no_report(provenance, tmp_path, capsys):
    for name, text in {"provenance.json": provenance, "README.md": "mine", "figure-9.png": "mine"}.items():
        (tmp_path / name).write_text(text)
    before = contents(tmp_path)
    assert status("run", "quickstart", "--scale", "smoke", "--out", tmp_path) == 2
    assert "left alone" in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_saved_tables_replace_only_saved_tables(tmp_path):
    first, second, out = image_study(), image_study(seeds=[2]), tmp_path / "out"
    first.landscapes().interpolation(to=2, points=2)
    first.save(out)
    (out / "landscape-notes.csv").write_text("mine")
    with pytest.raises(llp.UserError, match="--overwrite"):
        second.save(out)
    second.save(out, overwrite=True)
    assert [path.name for path in out.glob("landscape-*")] == ["landscape-notes.csv"]
    assert list(llp.load_results(out).runs["seed"]) == [2]

    (own := tmp_path / "own").mkdir()
    for folder in (out, own):
        first.scores.head(2).to_csv(folder / "scores.csv", index=False)
        before = contents(folder)
        with pytest.raises(llp.UserError, match=r"holds 'scores\.csv', which"):
            first.save(folder, overwrite=True)
        assert contents(folder) == before


@pytest.mark.parametrize("folder", sorted(ROOT.glob("outputs/*/provenance.json")), ids=lambda p: p.parent.name)
def test_every_file_of_a_published_report_is_recognised(folder):
    from ll_pretrain.store.listing import our_files

    files = {path.relative_to(folder.parent).as_posix() for path in folder.parent.rglob("*") if path.is_file()}
    assert set(our_files(folder.parent)) == files - {LIST}


@pytest.mark.parametrize("source", [RELEASED_REPORT, FORMAT_1 / "report", FORMAT_1 / "model"])
def test_a_folder_without_a_list_is_never_written_into(source, tmp_path, capsys):
    folder = shutil.copytree(source, tmp_path / "old")
    before = contents(folder)
    for words in (
        ["run", "quickstart", "--scale", "smoke", "--out", folder],
        ["render", RELEASED_REPORT, "--out", folder],
        ["predict", FORMAT_1 / "model", FORMAT_1 / "a.csv", "--task", "a", "--out", folder / "answers.csv"],
    ):
        assert status(*words, "--overwrite") == 2
        assert "no list of its files" in capsys.readouterr().err
    with pytest.raises(llp.UserError, match="no list of its files"):
        llp.load_results(FORMAT_1 / "report").save(folder, overwrite=True)
    with pytest.raises(llp.UserError, match="no list of its files"):
        llp.export(FORMAT_1 / "model", folder, task="a", overwrite=True)
    assert contents(folder) == before


def test_notes_added_to_a_report_s_readme_are_not_lost(tmp_path):
    by_hand(folder := tmp_path / "out")
    with (folder / "README.md").open("a") as file:
        file.write("My conclusion.\n")
    with pytest.raises(llp.UserError, match=r"holds 'README\.md'"):
        Report("quickstart", "smoke", str(folder), overwrite=True)


def test_an_edited_figure_is_found_before_the_work(tmp_path):
    out = shutil.copytree(ROOT / "outputs/quickstart", tmp_path / "out")
    (out / "figure-1.png").write_text("with my arrows")
    with pytest.raises(llp.UserError, match=r"holds 'figure-1\.png'"):
        Report("quickstart", "smoke", str(out))


def test_a_model_is_replaced_only_by_itself_or_with_overwrite(bert, llama, tmp_path):
    first, second = text_study(bert, TEXTS[:1]), text_study(bert, TEXTS[1:2])
    first.save_model(tmp_path / "model")
    llp.export(tmp_path / "model", tmp_path / "export")
    language_study(llama, DIALECTS[:1]).save_model(tmp_path / "language")
    shutil.copytree(tmp_path / "model", tmp_path / "source")
    before = contents(tmp_path / "model")
    first.save_model(tmp_path / "model")
    llp.export(tmp_path / "model", tmp_path / "export")
    assert contents(tmp_path / "model") == before
    with pytest.raises(llp.UserError, match="--overwrite"):
        first.save_model(tmp_path / "model", keep_rows=1)
    with pytest.raises(llp.UserError, match="--overwrite"):
        llp.export(tmp_path / "source", tmp_path / "model")
    for folder in (tmp_path / name for name in ("model", "export", "language")):
        before = contents(folder)
        with pytest.raises(llp.UserError, match=r"holds another .* --overwrite"):
            second.save_model(folder)
        assert contents(folder) == before
        second.save_model(folder, overwrite=True)
        assert contents(folder) == contents(tmp_path / "model")


def test_an_input_is_never_replaced(bert, tmp_path):
    text_study(bert, TEXTS[:1]).save_model(base := tmp_path / "base")
    (adapter := tmp_path / "adapter").mkdir()
    (adapter / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": str(base)}))
    (tmp_path / "link").symlink_to(base)
    (linked := tmp_path / "linked files").mkdir()
    (linked / "model.safetensors").symlink_to(base / "model.safetensors")
    later, before = text_study(base, TEXTS[1:2]), contents(base)
    for write in (
        lambda: later.save_model(tmp_path / "link", overwrite=True),
        lambda: llp.export(base, base / "../base", overwrite=True),
        lambda: Destination(base, "model", overwrite=True, inputs=[adapter]),
        lambda: Destination(base, "model", overwrite=True, inputs=[linked]),
    ):
        with pytest.raises(llp.UserError, match="is an input"):
            write()
    assert contents(base) == before
    later.save(tables := tmp_path / "tables")
    done = command_here("compare", tables / "scores.csv", tables / "runs.csv", "--out", tables, "--overwrite")
    assert "is an input" in done.stderr


def test_another_experiment_s_report_needs_overwrite(tmp_path):
    out = shutil.copytree(ROOT / "outputs/pooling", tmp_path / "out")
    before = contents(out)
    for words in (["render", RELEASED_REPORT], ["run", "quickstart"]):
        done = command_here(*words, "--out", out)
        assert (done.returncode, "--overwrite" in done.stderr) == (2, True)
    for folder in (out, RELEASED_REPORT):
        with pytest.raises(llp.UserError, match="--overwrite"):
            llp.load_results(folder).save(out)
    assert contents(out) == before
    llp.load_results(RELEASED_REPORT).save(out, overwrite=True)
    assert {path.suffix for path in out.glob("[!.]*")} == {".csv"}  # no page outlives its tables
    assert command_here("render", RELEASED_REPORT, "--out", out, "--overwrite").returncode == 0


def test_a_report_on_other_data_is_refused_or_in_the_default_folder_moved_aside(tmp_path, monkeypatch):
    def on(out, *paths):
        monkeypatch.setattr("ll_pretrain.reports.parameters.injected_parameters", lambda: {"paths": list(paths)})
        report = Report("compare", None, out)
        report.measure(lambda: llp.run_study(IMAGES[:1], tiny_cnn, seeds=1, image_size=8))
        report.finish()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    on("out", str(tmp_path / "x/a.csv"), "b.csv")
    on("out", "./b.csv", str(tmp_path / "x/a.csv"))
    with pytest.raises(llp.UserError, match="--overwrite"):
        on("out", str(tmp_path / "y/a.csv"), "b.csv")
    on(None, "a.csv")
    on(None, "a.csv")
    before = contents(runs := tmp_path / "outputs/runs/compare")
    on(None, "c.csv")
    assert sorted(path.name for path in runs.parent.iterdir()) == ["compare", "compare-earlier-1"]
    assert contents(runs.with_name("compare-earlier-1")) == before


def test_other_predictions_need_overwrite_and_are_refused_before_the_work(tmp_path, monkeypatch):
    def predict(name, *more):
        return status("predict", FORMAT_1 / "model", FORMAT_1 / name, "--task", "a", "--out", tmp_path / "p.csv", *more)

    assert [predict("a.csv"), predict("a.csv"), predict("b.csv", "--overwrite"), predict("b.csv")] == [0] * 4
    monkeypatch.setattr("ll_pretrain.deployed.predicting.load_model", None)
    assert predict("a.csv") == 2


def test_the_rule_covers_a_report_s_further_tables(tmp_path):
    out, table = tmp_path / "out", pd.DataFrame({"x": [1]})
    by_hand(out, first=table)
    by_hand(out, second=table)
    assert [(out / name).exists() for name in ("first.csv", "second.csv")] == [False, True]
    (out / "third.csv").write_text("mine")
    before = contents(out)
    with pytest.raises(llp.UserError, match=r"holds 'third\.csv'"):
        by_hand(out, third=table)
    assert contents(out) == before


def test_a_rendered_report_owns_whatever_its_notebook_wrote(tmp_path):
    by_hand(out := tmp_path / "out")
    render(experiment(tmp_path, "open(f'{out}/extra.csv', 'w').write('x')"), {}, out, overwrite=True)
    assert set(contents(out)) == {LIST, "extra.csv", "README.md", "report.html", "report.ipynb"}
    by_hand(out, overwrite=True)
    assert not (out / "extra.csv").exists()
    assert (out / "earlier-report.ipynb").exists()


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("failing_move", [0, 6, 7, 12])
def test_a_file_that_cannot_be_moved_leaves_the_earlier_tables_whole(failing_move, in_place, tmp_path, monkeypatch):
    """As when one is open in a spreadsheet on Windows."""
    results = llp.load_results(FORMAT_1 / "report")
    results.save(out := tmp_path / "out")
    monkeypatch.chdir(out if in_place else tmp_path)
    before, move, moves = contents(out), Path.replace, []

    def replace(source, target):
        if target.suffix == ".csv" and "new" not in target.parts:
            moves.append(source)
            if len(moves) == failing_move + 1:
                raise PermissionError(errno.EACCES, "Permission denied")
        return move(source, target)

    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(llp.UserError, match="open in another program"):
        results.select(method="er").save(out, overwrite=True)
    assert contents(out) == before
    results.save(out)


def test_a_list_has_no_say_outside_its_folder(tmp_path):
    from ll_pretrain.core.digests import file_digest
    from ll_pretrain.store.files import write_json

    (mine := tmp_path / "mine.csv").write_text("mine")
    write_json(
        tmp_path / "out" / LIST, {"files": [[n, file_digest(mine), "tables"] for n in ("../mine.csv", str(mine))]}
    )
    llp.load_results(FORMAT_1 / "report").save(tmp_path / "out")
    assert mine.read_text() == "mine"


def test_pruning_and_eviction_take_only_the_store_s_own_files(tmp_path, monkeypatch, capsys):
    names = ["stages/one/weights.safetensors", "stages/one/data.csv", "leases/flat.json", "leases/flat.lock"]
    for name in names:
        (path := Store().folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    assert status("store", "--prune", 0) == 2
    assert "is not a store" in capsys.readouterr().err
    names.append(f"stages/{image_study().stages['key'][0]}/snapshot of the loss.png")
    (Store().folder / names[-1]).write_text("mine")
    assert status("store", "--prune", 0) == 0
    monkeypatch.setenv("LL_PRETRAIN_STORE_GB", "0")
    assert image_study(IMAGES).trained == 4
    assert [(Store().folder / name).read_text() for name in names] == ["mine"] * 5
    assert len(list(Store().folder.rglob("weights.safetensors"))) == 1


def test_predictions_replace_only_predictions_that_nobody_corrected(tmp_path):
    def predict(out):
        return status("predict", FORMAT_1 / "model", FORMAT_1 / "a.csv", "--task", "a", "--out", out)

    own, earlier = Path(shutil.copy(FORMAT_1 / "b.csv", tmp_path)), tmp_path / "earlier.csv"
    (foreign := tmp_path / "foreign.csv").write_text("id,prediction,confidence\n1,cat,0.9\n")
    assert (predict(foreign), foreign.read_text()) == (2, "id,prediction,confidence\n1,cat,0.9\n")
    assert predict(earlier) == 0
    llp.load_results(FORMAT_1 / "report").save(report := tmp_path / "report")
    assert predict(report / "scores.csv") == 2
    (empty := tmp_path / "empty.csv").touch()
    assert [predict(path) for path in (own, earlier, empty, empty)] == [2, 0, 0, 0]
    assert own.read_bytes() == (FORMAT_1 / "b.csv").read_bytes()
    earlier.write_text(corrected := earlier.read_text().replace("yes", "no"))
    assert (predict(earlier), earlier.read_text()) == (2, corrected)


def test_a_model_is_replaced_whole_and_the_user_s_files_in_it_stay(tmp_path):
    folder = shutil.copytree(ROOT / "tests/fixtures/format-2/model", tmp_path / "model")
    (folder / "README.md").write_text("mine")
    image_study(IMAGES[:1], "test_resnet", init="random", image_size=16).save_model(folder, overwrite=True)
    assert not list(folder.glob("tokenizer*"))
    assert (folder / "README.md").read_text() == "mine"
    assert list(llp.load_model(folder).tasks) == [IMAGES[0].name]


def test_another_program_s_file_of_the_same_name_makes_no_saved_model(bert, tmp_path):
    folder = shutil.copytree(bert, tmp_path / "theirs")
    (folder / "ll_pretrain.json").write_text('{"lr": 0.1}')
    before = contents(folder)
    with pytest.raises(llp.UserError, match="left alone"):
        text_study(bert, TEXTS[:1]).save_model(folder)
    assert contents(folder) == before


def test_a_model_is_saved_onto_another_disk(bert, tmp_path):
    if not os.access("/dev/shm", os.W_OK) or Path("/dev/shm").stat().st_dev == tmp_path.stat().st_dev:
        pytest.skip("there is no second file system")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other:
        (tmp_path / "mounted").symlink_to(other)
        text_study(bert, TEXTS[:1]).save_model(tmp_path / "mounted")
        assert list(llp.load_model(other).tasks) == [TEXTS[0].name]


@pytest.mark.parametrize(("report", "model"), [("x", "x"), ("x", "x/model"), ("x/report", "x")])
def test_a_report_and_a_model_share_a_folder(report, model, bert, tmp_path):
    results = text_study(bert, TEXTS[:1])
    for _ in range(2):
        by_hand(tmp_path / report)
        results.save_model(tmp_path / model)
    by_hand(tmp_path / report)
    assert list(llp.load_model(tmp_path / model).tasks) == [TEXTS[0].name]
    assert json.loads((tmp_path / report / "provenance.json").read_text())["experiment"] == "quickstart"


def test_no_file_that_may_be_replaced_stays_mapped(bert, tmp_path):
    """Windows can neither replace nor delete a mapped file."""
    if not (maps := Path("/proc/self/maps")).exists():
        pytest.skip("the system does not list its mapped files")
    text_study(bert, TEXTS[:1]).save_model(folder := tmp_path / "model")
    model, later = llp.load_model(folder), text_study(folder, TEXTS[1:2])
    store, (key,) = Store(), later.stages["key"]
    held = store.weights(key, store.record(key).weights_digest), store.predictions(key)
    later.save_model(tmp_path / "later")
    assert all([*held, model.tasks])
    assert [line for line in maps.read_text().splitlines() if str(tmp_path) in line] == []


def test_predictions_do_not_make_a_user_s_folder_ours(bert, tmp_path):
    own = Path(shutil.copy(FORMAT_1 / "a.csv", tmp_path))
    assert status("predict", FORMAT_1 / "model", own, "--task", "a", "--out", tmp_path / "answers.csv") == 0
    with pytest.raises(llp.UserError, match="holds files and no saved model"):
        text_study(bert, TEXTS[:1]).save_model(tmp_path)


def test_save_indices_replaces_its_own_file_and_no_other(tmp_path):
    digits, path = llp.benchmark("split-digits"), tmp_path / "rows.json"
    for seed in (1, 2):
        digits.save_indices(path, [seed])
    assert list(json.loads(path.read_text())) == ["2"]
    path.write_text('{"1": "mine"}')
    with pytest.raises(llp.UserError, match="left alone"):
        digits.save_indices(path)
    assert path.read_text() == '{"1": "mine"}'


def test_predictions_in_a_model_s_folder_do_not_outdate_its_stages(bert, tmp_path):
    text_study(bert, TEXTS[:1]).save_model(model := tmp_path / "model")
    assert text_study(model, TEXTS[1:2]).trained == 1
    (tmp_path / "new.csv").write_text("text\nw1 w2\nw3 w4\n")
    with pytest.raises(SystemExit, match="0"):
        main(["predict", str(model), str(tmp_path / "new.csv"), "--out", str(model / "answers.csv")])
    assert text_study(model, TEXTS[1:2]).trained == 0
