"""A writer that is killed leaves the earlier output or the new one, and of two writers only one succeeds."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from helpers import FORMAT_1, ROOT, contents
from killing import end, is_killed, publish, start

import ll_pretrain as llp
from ll_pretrain.core import drafts
from ll_pretrain.store.folders import Destination
from ll_pretrain.store.listing import LIST, our_files

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="these fork, and exchange folders"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]
MODELS = FORMAT_1 / "model", ROOT / "tests/fixtures/format-2/model"  # the second holds rows
REPORTS = FORMAT_1 / "report", ROOT / "outputs/elmo-freeze/trials"


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def after_kills(way, kind, earlier, later, tmp_path):
    """The folder as each kill left it."""
    words = [sys.executable, ROOT / "tests/killing.py", way, kind, earlier, later, tmp_path]
    subprocess.run(words, env=os.environ | {"TMPDIR": tempfile.gettempdir()}, check=True)
    return sorted((tmp_path / "found").iterdir())


@pytest.mark.parametrize(
    ("way", "kind"), [("exchange", "model"), ("exchange", "report"), ("in place", "model"), ("own disk", "model")]
)
def test_a_kill_at_any_step_leaves_one_whole_output_and_no_draft(way, kind, tmp_path):
    sources, out, states = MODELS if kind == "model" else REPORTS, tmp_path / "out", []
    (out / "mine").mkdir(parents=True)
    (out / "mine/notes.txt").write_text("mine")
    for source in sources:
        publish(source, out, kind)
        (llp.load_model if kind == "model" else llp.load_results)(out)
        states.append(contents(out))
    found = [states.index(contents(folder)) for folder in after_kills(way, kind, *sources, tmp_path)]
    assert found == sorted(found)
    assert min(found.count(0), found.count(1)) > 3


@pytest.mark.parametrize(("kind", "read"), [("model", llp.load_model), ("report", llp.load_results)])
def test_a_reader_undoes_what_was_half_done_in_place(kind, read, tmp_path, monkeypatch):
    earlier, later = MODELS if kind == "model" else REPORTS
    publish(earlier, out := tmp_path / "out", kind)
    before = contents(out)
    monkeypatch.chdir(out)
    assert is_killed(lambda: publish(later, out, kind), last=30 if kind == "model" else 24)
    assert contents(out) != before
    read(out)
    assert contents(out) == before


def test_a_kill_leaves_a_new_folder_empty_or_whole(tmp_path):
    publish(MODELS[1], whole := tmp_path / "whole")
    for folder in after_kills("new", "model", *MODELS, tmp_path):
        assert contents(folder) in ({}, contents(whole))


def test_a_kill_leaves_one_whole_file_of_predictions_which_is_still_ours(tmp_path):
    for age in ("old", "new"):
        (tmp_path / age).mkdir()
        (tmp_path / age / "p.csv").write_text(age)
    for folder in after_kills("exchange", "predictions", tmp_path / "old", tmp_path / "new", tmp_path):
        assert contents(folder).keys() == {LIST, "p.csv"}
        assert (folder / "p.csv").read_text() in ("old", "new")
        assert our_files(folder) == {"p.csv": "predictions"}


def test_the_folder_stays_the_same_folder_and_keeps_what_is_saved_into_it_meanwhile(tmp_path, monkeypatch):
    publish(MODELS[0], out := tmp_path / "out")
    inode, exchange = out.stat().st_ino, drafts.exchange

    def exchange_and_save(first, second):
        exchange(first, second)
        if out.stat().st_ino != inode:
            (out / "notes.txt").write_text("mine")

    monkeypatch.setattr(drafts, "exchange", exchange_and_save)
    publish(MODELS[1], out)
    assert (out.stat().st_ino, (out / "notes.txt").read_text()) == (inode, "mine")


@pytest.mark.parametrize("shares_locks", [True, False])
def test_of_two_writers_only_one_succeeds_even_with_overwrite(shares_locks, tmp_path, monkeypatch):
    (begun, has_begun), (go_on, may_go_on), out = os.pipe(), os.pipe(), tmp_path / "out"
    slow = start(lambda: publish(MODELS[0], out, before_moving=lambda: (os.write(has_begun, b"."), os.read(go_on, 1))))
    os.read(begun, 1)
    if not shares_locks:  # as for another user, or on another machine
        monkeypatch.setattr(tempfile, "tempdir", tempfile.mkdtemp(dir=tmp_path))
    quick = end(start(lambda: publish(MODELS[1], out)))
    os.write(may_go_on, b".")
    assert (end(slow), quick) == ((0, 2) if shares_locks else (2, 0))
    assert (out / "rows.json").exists() is not shares_locks
    assert llp.load_model(out).tasks


def test_many_writers_at_once_lose_nothing(tmp_path):
    """Eight want the folder's model, and eight write predictions beside it, which do not hinder each other."""

    def write(kind, name, text):
        with Destination(tmp_path / "out", kind, [name]).publishing() as draft:
            Path(draft, name).write_text(text)

    write("report", "report.html", "")
    models = [start(lambda k=k: write("model", "weights", str(k))) for k in range(8)]
    others = [start(lambda k=k: write("predictions", f"{k}.csv", "rows")) for k in range(8)]
    statuses = list(map(end, models))
    assert sorted(statuses) == [0, *[2] * 7]
    assert list(map(end, others)) == [0] * 8
    assert (tmp_path / "out/weights").read_text() == str(statuses.index(0))
    assert len(our_files(tmp_path / "out")) == 10
