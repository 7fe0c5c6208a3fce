"""A study scores watched questions by their accuracy, apart from every loss."""

import pandas as pd
import pytest
from helpers import DIALECTS, language_study
from shared_kernel import command_here
from transformers import AutoModelForCausalLM, AutoTokenizer

import ll_pretrain as llp
from ll_pretrain.compare.questions import question_table, questions_in_words
from ll_pretrain.models.choices import accuracies
from ll_pretrain.studies import watching

QUIZ = [{"question": f"w{k} w{k + 1}", "A": f"w{k + 2}", "B": f"w{59 - k}", "answer": "A"} for k in range(20)]


def accuracy_of(folder):
    net, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    return accuracies(net, tokenizer, llp.load_questions(QUIZ)[0])


def test_questions_are_scored_before_and_after_and_change_no_loss(llama, tmp_path, monkeypatch):
    file = tmp_path / "quiz.csv"
    pd.DataFrame(QUIZ).to_csv(file)
    plain = language_study(llama, DIALECTS[:1], watch=DIALECTS[1], epochs=4)
    results = language_study(llama, DIALECTS[:1], watch=[file, DIALECTS[1]], epochs=4)
    assert results.trained == 0 and results.watched.equals(plain.watched)
    assert results.runs.drop(columns="watched_accuracy").equals(plain.runs)

    results.save_model(tmp_path / "tuned")
    before, after = accuracy_of(llama), accuracy_of(tmp_path / "tuned")
    assert before != after
    assert results.questions[["accuracy", "accuracy_norm"]].to_dict("records") == [before, after]
    percent = f"{100 * after['accuracy']:.1f}"
    assert results.overview()["watched accuracy (%)"].item() == percent
    assert f"watched accuracy was {before['accuracy']:.1%}. Guessing gets 50.0%" in repr(results)
    assert f"${percent}$" in results.to_latex("watched_accuracy")
    assert results.plot("metrics").axes[-1].get_xlabel().replace("\n", " ") == "Watched accuracy (%)"
    assert results.summary(split="validation")["watched_accuracy"].isna().all()
    table = question_table(results.cells("method"))
    assert table["on quiz"].tolist() == ["50.0", f"{100 * before['accuracy']:.1f}", percent]
    assert questions_in_words(results).endswith(f"to {percent}%.") and not questions_in_words(plain)

    results.save(tmp_path / "tables")
    pd.testing.assert_frame_equal(llp.load_results(tmp_path / "tables").questions, results.questions, check_dtype=False)
    monkeypatch.setattr(watching, "accuracies", None)  # the store has them now
    assert language_study(llama, DIALECTS[:1], watch=file, epochs=4).questions.equals(results.questions)


def test_questions_alone_are_no_watched_loss_and_their_difference_is_in_points(llama):
    results = language_study(llama, DIALECTS[:1], watch=QUIZ, seeds=2, lr=[1e-6, 0.03])
    assert "watched_forgetting" not in results.runs
    with pytest.raises(llp.UserError, match=r"results\.questions"):
        _ = results.watched
    slow, fast = results.summary()["watched_accuracy"]
    difference = results.select(lr=0.03).difference(results.select(lr=1e-6), "watched_accuracy")
    assert f"Watched accuracy differs by {100 * (fast - slow):+.1f} points" in repr(difference)


def test_compare_shows_the_accuracy_on_watched_questions(llama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(QUIZ).to_csv("quiz.csv")
    for name, texts in {"new": DIALECTS[0], "old": DIALECTS[1]}.items():
        (tmp_path / f"{name}.jsonl").write_text("\n".join(texts.train.inputs))
    options = ["--watch", "quiz.csv", "--watch", "old.jsonl", "--method", "finetune", "--seeds", 1, "--out", "report"]
    done = command_here("compare", "new.jsonl", "--model", llama, *options)
    assert done.returncode == 0, done.stderr
    page = (tmp_path / "report/README.md").read_text(encoding="utf-8")
    assert f"goes from {accuracy_of(llama)['accuracy']:.1%}" in page and "on quiz, normalised" in page
    assert set(llp.load_results("report").watched["eval_task"]) == {"old"}
