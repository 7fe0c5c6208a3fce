"""What we write names no folder of the machine, and a user's text stays text in a CSV file and on a terminal."""

import csv
import io
import json
import re
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from helpers import DIALECTS, IMAGES, ROOT, TEXTS, image_study, language_study, text_study
from hypothesis import given
from hypothesis import strategies as st
from leaks import leaks
from shared_kernel import command_here

import ll_pretrain as llp
from ll_pretrain.cli.main import main
from ll_pretrain.core.errors import notify
from ll_pretrain.core.progress import progress_bar
from ll_pretrain.core.terminal import printable
from ll_pretrain.reports.report import Report
from ll_pretrain.results.spreadsheets import csv_text, read_csv, write_csv
from ll_pretrain.testing.models import tiny_cnn

FORMAT_1 = ROOT / "tests/fixtures/format-1"
HOSTILE = "\x1b]52;c;x\x07\x1b[2J\x9b\u202e"
COMMANDS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")


@pytest.fixture
def private(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (folder := tmp_path / "the client's_ files").mkdir()
    return folder


def test_a_report_on_absolute_paths_names_none_and_is_still_redrawn_and_extended(bert, private, tmp_path, monkeypatch):
    model = shutil.copytree(bert, private / "encoder")
    paths = [private / "a.csv", private / "b.csv"]
    for path, task in zip(paths, TEXTS, strict=False):
        rows = pd.DataFrame({"text": task.train.inputs, "label": task.train.targets})
        pd.concat([rows, pd.DataFrame({"text": [""], "label": [1]})]).to_csv(path, index=False)
    options = ["--model", model, "--method", "finetune", "--seeds", 1, "--epochs", 8, "--lr", 0.01]
    done = command_here("compare", *paths, *options, "--save-model", private / "model", "--out", out := private / "out")
    assert done.returncode == 0, done.stderr
    assert json.loads((out / "provenance.json").read_text())["parameters"]["paths"] == ["a.csv", "b.csv"]
    assert leaks(out, private) + leaks(private / "model", private) == []

    again = tmp_path / "again"
    assert command_here("render", out, "--out", again).returncode == 0
    assert leaks(again, private) == []
    extend = ["run", "compare", "--extend", again, "-p", "seeds", 2]
    done = command_here(*extend)
    assert done.returncode == 0, done.stderr
    assert list(llp.load_results(again).runs["seed"]) == [1, 2]
    assert leaks(again, private) == []

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another machine"))
    assert re.search(r"does not say where .* -p \w+ PATH", command_here(*extend).stderr)
    where = ["-p", "paths", json.dumps(list(map(str, paths))), "-p", "model", model]
    assert "Nothing to train" in command_here(*extend, *where, "--dry-run", cwd=tmp_path).stdout


def test_a_notebook_s_own_paths_are_left_out_too_and_a_label_is_not(private, tmp_path):
    report = Report("quickstart", "smoke", str(out := tmp_path / "out"))
    report.given(model=private / "net")
    task = replace(IMAGES[0], notes=(f"{private / 'a.csv'} has the label /billing/refund.",))
    report.measure(lambda: llp.run_study([task], tiny_cnn, seeds=1, image_size=8))
    report.attach("more", pd.DataFrame({"file": [str(private / "a.csv")]}))
    report.state_scale()
    report.finish()
    assert leaks(out, private) == []
    assert "- a.csv has the label /billing/refund." in (out / "README.md").read_text(encoding="utf-8")


def test_saved_tables_models_and_exports_name_no_folder(bert, llama, private):
    classifier = text_study(shutil.copytree(bert, private / "encoder"), TEXTS[:1])
    classifier.save(private / "out/tables")
    classifier.save_model(private / "out/classifier", keep_rows=2)
    llp.export(private / "out/classifier", private / "out/export")
    language_study(shutil.copytree(llama, private / "llama"), DIALECTS[:1]).save_model(private / "out/language")
    image_study(IMAGES[:1], "test_resnet", init="random", image_size=16).save_model(private / "out/timm")
    image_study(IMAGES[1:2], private / "out/timm", image_size=16).save_model(private / "out/timm again")
    assert leaks(private / "out", private) == []


@given(st.lists(st.tuples(*[st.text("\r\n\t \"',=+@1a")] * 2), min_size=1, max_size=4))
def test_a_csv_file_has_its_rows_and_no_formula(rows):
    table = pd.DataFrame(rows, columns=["a", "b\r=1"])
    _, *read = csv.reader(io.StringIO(csv_text(table), newline=None))  # which ends a line as a spreadsheet does
    assert [len(row) for row in read] == [2] * len(rows)
    assert not any(cell.lstrip().startswith(("=", "@")) for row in read for cell in row)
    with tempfile.TemporaryDirectory() as folder:
        write_csv(table, Path(folder, "t.csv"))
        assert read_csv(Path(folder, "t.csv"), list(table)).to_numpy().tolist() == table.to_numpy().tolist()


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_predict_gives_a_pipe_or_a_file_the_text_and_a_terminal_its_spelling(tmp_path, monkeypatch):
    texts = [f"w1 {HOSTILE}", "w2\r=cmd()"]
    (tmp_path / "new.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in texts))
    words = ["predict", str(FORMAT_1 / "model"), str(tmp_path / "new.jsonl"), "--task", "a"]
    piped = command_here(*words).stdout
    assert [row["text"] for row in csv.DictReader(io.StringIO(piped, newline=""))] == texts
    command_here(*words, "--out", tmp_path / "answers.csv")
    assert (tmp_path / "answers.csv").read_bytes() == piped.encode()
    monkeypatch.setattr(sys, "stdout", terminal := Terminal())
    with pytest.raises(SystemExit, match="0"):
        main(words)
    assert "\\u001b[2J" in terminal.getvalue()
    assert not COMMANDS.search(terminal.getvalue())


def test_no_command_passes_on_an_escape(tmp_path):
    rows = pd.DataFrame({f"text{HOSTILE}": [f"w{k} w1 w2 {HOSTILE}" for k in range(20)], "label": [HOSTILE, "b"] * 10})
    rows.to_csv(path := tmp_path / f"a{HOSTILE}.csv", index=False)
    for words in (
        ["inspect", path],
        ["inspect", path, "--exact-labels"],
        ["inspect", path, "--label", HOSTILE],
        ["inspect", path, f"--{HOSTILE}"],
        ["render", tmp_path / HOSTILE],
        ["store", "--store", tmp_path / HOSTILE],
        ["export", FORMAT_1 / "model", "--to", "transformers", "--task", "a", "--out", tmp_path / f"x{HOSTILE}"],
    ):
        done = command_here(*words)
        assert done.stdout + done.stderr
        assert not COMMANDS.search(done.stdout + done.stderr), words
    found = json.loads(command_here("inspect", path, "--json", "--exact-labels").stdout)
    assert json.dumps(f"text{HOSTILE}") in json.dumps(found)


def test_nor_does_python(caplog, capsys, monkeypatch):
    monkeypatch.setenv("LL_PRETRAIN_PROGRESS", "text")
    progress_bar(1, HOSTILE, "row").close()
    notify(HOSTILE)
    monkeypatch.setenv("LL_PRETRAIN_PROGRESS", "off")
    results = image_study([llp.Benchmark(name, lambda _: IMAGES[:1]) for name in (HOSTILE, "plain")])
    bar = capsys.readouterr().err.replace("\r", "")
    for shown in (bar, caplog.messages[0], str(llp.UserError(HOSTILE)), str(results), results.to_latex()):
        assert "u001b" in shown
        assert not COMMANDS.search(shown)


@given(st.text())
def test_json_keeps_its_meaning_when_it_is_made_printable(text):
    assert json.loads(printable(json.dumps(text + HOSTILE, ensure_ascii=False))) == text + HOSTILE
