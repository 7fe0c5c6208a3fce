"""`diff` on questions: its accuracies, its limits beside losses, and what it shows."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from web_pages import ParsedPage

import ll_pretrain as llp
from ll_pretrain.cli.main import main
from ll_pretrain.data.questions import Questions, last_word
from ll_pretrain.deployed.comparison import GateFailed
from ll_pretrain.testing.tasks import TOY_WORDS

TEXTS = [{"text": "w1 w2 w3 w4"}, {"text": "w5 w6 w7"}]
MARKUP = "<script>alert(1)</script>"


@pytest.fixture(scope="module")
def contrary(llama, tmp_path_factory):
    """The same model with each logit negated, so that of two words it takes the other."""
    folder = shutil.copytree(llama, tmp_path_factory.mktemp("models") / "contrary")
    net = AutoModelForCausalLM.from_pretrained(llama)
    net.model.norm.weight.data *= -1
    net.save_pretrained(folder)
    return folder


@torch.no_grad()
def next_logits(folder, text):
    ids = AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt")["input_ids"]
    return AutoModelForCausalLM.from_pretrained(folder)(ids).logits[0, :, -len(TOY_WORDS) :], ids


@pytest.fixture(scope="module")
def quiz(llama, tmp_path_factory):
    """Thirty questions, of which the model gets the first 24 right."""
    logits, _ = next_logits(llama, f"Question: w1 {MARKUP}\nAnswer:")
    ranked = [TOY_WORDS[k] for k in logits[-1].argsort(descending=True)]
    rows = [{"A": ranked[k], "B": ranked[-1 - k], "answer": "A" if k < 24 else "B"} for k in range(30)]
    file = tmp_path_factory.mktemp("data") / "quiz.csv"
    pd.DataFrame(rows).assign(question=f"w1 {MARKUP}").to_csv(file, index=False)
    return file


def test_the_accuracies_and_the_questions_lost_are_shown_everywhere(llama, contrary, quiz, tmp_path):
    changes = llp.diff(llama, contrary, quiz, out=tmp_path / "page")
    (task,) = json.loads(changes.to_json())["tasks"]
    assert (task["metric"], task["before"], task["after"], task["lost"], task["gained"]) == (
        "accuracy",
        0.8,
        0.2,
        24,
        6,
    )
    assert task["ci_low"] < -0.6 < task["ci_high"] < 0
    assert (task["near_chance_before"], task["near_chance_after"]) == (False, True)
    assert set(task["measures"]["accuracy_norm"]) == {"before", "after", "change", "ci_low", "ci_high"}
    assert changes.questions.query("outcome == 'lost'")["row"].tolist() == list(range(24))
    page = ParsedPage((tmp_path / "page/report.html").read_text(encoding="utf-8"))
    for shown in (" ".join(repr(changes).split()), page.text):
        assert "fewer questions right" in shown and "24 lost and 6 gained" in shown and MARKUP in shown
        assert "20.0% is not clearly better than guessing, which gets 50%" in shown
    assert MARKUP not in (tmp_path / "page/report.html").read_text(encoding="utf-8")
    outcomes = pd.read_csv(tmp_path / "page/outcomes.csv")
    assert sorted(outcomes["row"]) == list(range(1, 31)) and "question" not in outcomes


def test_a_model_that_was_guessing_is_not_cleared(contrary, quiz):
    shown = repr(llp.diff(contrary, contrary, quiz))
    assert "cannot show what was lost" in shown and "the earlier model's 20.0% is not clearly better" in shown


def test_max_drop_is_in_points_for_questions_alone(llama, contrary, quiz):
    assert llp.diff(llama, contrary, quiz, max_drop=60).limits["held"].all()
    with pytest.raises(GateFailed, match="accuracy on 'quiz' fell by more than 59 points"):
        llp.diff(llama, contrary, quiz, limits={"accuracy": 59})
    with pytest.raises(llp.UserError, match="the same limit"):
        llp.diff(llama, contrary, quiz, max_drop=1, limits={"accuracy": 2})


def test_beside_losses_max_drop_is_theirs_and_the_questions_need_their_own_limit(
    llama, contrary, quiz, tmp_path, capsys
):
    pd.DataFrame(TEXTS).to_csv(tmp_path / "texts.csv", index=False)

    def run(*options):
        with pytest.raises(SystemExit) as end:
            main(["diff", str(llama), str(contrary), str(tmp_path / "texts.csv"), str(quiz), "--json", *options])
        return end.value.code, capsys.readouterr()

    status, output = run("--max-drop", "50")
    assert status == 2 and "--limit accuracy=" in output.err
    status, output = run("--max-drop", "50", "--limit", "accuracy=70")
    checks = [(check["limit"], check["task"]) for check in json.loads(output.out)["limits"]]
    assert status == 0 and checks == [("max-drop", "texts"), ("accuracy", "quiz")]
    assert run("--max-drop", "50", "--limit", "accuracy=2")[0] == 1


def test_last_words_have_the_perplexity_of_a_word(llama, contrary):
    texts = ["w1 w2 w3", "w4 w5", "w6 w7 w8 w9"]
    passages = Questions("words", tuple(last_word(text, row) for row, text in enumerate(texts)))
    changes = llp.diff(llama, contrary, passages)
    tokenizer = AutoTokenizer.from_pretrained(llama)
    for when, folder in [("before", llama), ("after", contrary)]:
        net = AutoModelForCausalLM.from_pretrained(folder)
        rows = [tokenizer(text, return_tensors="pt")["input_ids"] for text in texts]
        losses = [-net(ids).logits[0, -2].log_softmax(0)[ids[0, -1]].item() for ids in rows]
        assert changes.tasks[f"perplexity_{when}"].item() == pytest.approx(np.exp(np.mean(losses)), rel=1e-4)
    assert "perplexity" in repr(changes) and "normalised " not in repr(changes).split(":\n")[1]


def test_a_list_of_rows_is_one_set_and_a_rise_of_perplexity_is_told(llama, contrary, quiz):
    assert llp.diff(llama, contrary, pd.read_csv(quiz).to_dict("records")).tasks["lost"].item() == 24
    logits, _ = next_logits(llama, "w1")
    likely = [TOY_WORDS[k] for k in logits[-1].argsort(descending=True)[1:6]]  # but never the likeliest
    passages = Questions("words", tuple(last_word(f"w1 {word}", row) for row, word in enumerate(likely)))
    assert "Its perplexity on 'words' rose." in " ".join(repr(llp.diff(llama, contrary, passages)).split())


def test_a_limit_on_accuracy_needs_questions(llama):
    with pytest.raises(llp.UserError, match="would check nothing"):
        llp.diff(llama, llama, TEXTS, limits={"accuracy": 1})
