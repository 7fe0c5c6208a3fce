"""Replay from a tuned language model, with and without its old rows."""

import json

import pytest
from helpers import DIALECTS, TEXTS, language_study, text_study
from shared_kernel import command_here

import ll_pretrain as llp
from ll_pretrain.data.texts import joined
from ll_pretrain.testing.tasks import toy_language

OLD, NEW = toy_language(20, rows=120, held=20), toy_language(21, rows=80, held=20)


@pytest.fixture(scope="module")
def tuned(llama, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    language_study(llama, OLD, epochs=6, store=folder / "store").save_model(folder / "model")
    return folder / "model"


def write(path, task):
    path.write_text("\n".join(joined(*task.splits.values()).inputs))
    return path


def test_old_rows_are_rehearsed_and_fine_tuning_is_left_as_it_was(tuned):
    plain = language_study(tuned, NEW, watch=OLD, epochs=3)
    results = language_study(tuned, NEW, method=["finetune", "er", "joint"], keep=OLD, watch=OLD, epochs=3)
    assert results.trained == 2
    runs = results.runs.set_index("method")
    forgetting = runs["watched_forgetting"]
    assert forgetting["finetune"] == plain.runs["watched_forgetting"].item() > 0.3
    assert max(forgetting["er"], forgetting["joint"]) < 0.5 * forgetting["finetune"]
    assert runs["examples_kept"].to_dict() == {"finetune": 0, "er": 100, "joint": 120}


def test_other_old_rows_are_another_stage(llama):
    first, second = (language_study(llama, DIALECTS[0], method="er", keep=old) for old in DIALECTS[1:3])
    assert second.trained == 1
    assert first.runs["loss"].item() != second.runs["loss"].item()
    assert first.runs["identity"].item() != second.runs["identity"].item()


def test_a_rehearsed_row_is_not_watched(llama, tmp_path):
    file = write(tmp_path / "old.jsonl", DIALECTS[1])
    (old,) = llp.load_texts(file)
    both = language_study(llama, DIALECTS[0], method="er", keep=file, watch=file)
    held_out = llp.diff(llama, llama, [json.loads(line) for line in old.test.inputs]).tasks["before"].item()
    start = both.before.query("not learned")["loss"].item()
    assert start == pytest.approx(held_out, rel=1e-5)


@pytest.mark.parametrize("method", ["er", "agem", "joint"])
def test_replay_with_nothing_to_replay_is_refused(llama, method):
    with pytest.raises(llp.UserError, match=r"would be plain fine-tuning.*--keep"):
        language_study(llama, NEW, method=["finetune", method])


def test_replay_on_a_first_task_says_that_it_is_fine_tuning(bert):
    assert any("it is plain fine-tuning" in note for note in text_study(bert, TEXTS[:1], method="er").notes)


def test_rows_that_nothing_would_rehearse_are_refused(llama, bert):
    with pytest.raises(llp.UserError, match="would not rehearse them"):
        language_study(llama, NEW, method=["finetune", "average"], keep=OLD)
    with pytest.raises(llp.UserError, match="no training rows to rehearse"):
        language_study(llama, NEW, method="er", keep=[{"text": "w1 w2"}])
    with pytest.raises(llp.UserError, match="must be a list from load_texts"):
        language_study(llama, NEW, method="er", keep=TEXTS[0])
    with pytest.raises(llp.UserError, match="Put the old task first"):
        text_study(bert, TEXTS[:1], method="er", keep=TEXTS[1])


def test_compare_rehearses_and_watches_what_it_is_to_keep(tuned, tmp_path):
    new, old = write(tmp_path / "new.jsonl", NEW), write(tmp_path / "old.jsonl", OLD)
    settings = ["--seeds", 1, "--lr", 0.01, "--out", tmp_path / "report"]
    done = command_here("compare", new, "--model", tuned, "--keep", old, *settings)
    assert done.returncode == 0, done.stderr
    results = llp.load_results(tmp_path / "report")
    assert set(results.watched["eval_task"]) == {"old", "own answers"}
    assert list(results.runs["method"]) == ["finetune", "kl", "er"]
    start = results.before.query("eval_task == 'old'")["loss"].mean()
    forgetting = results.watched.query("eval_task == 'old' and stage == 1").set_index("method")["loss"] - start
    assert forgetting["er"] < 0.5 * forgetting["finetune"]
