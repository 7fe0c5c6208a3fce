"""What `compare` reads, and when it saves a model."""

import numpy as np
import pandas as pd
import pytest
from helpers import DIALECTS
from shared_kernel import command_here

import ll_pretrain as llp

QUICK = ["--method", "finetune", "--seeds", 1]


def clouds(seed, apart=4.0):
    """Two classes of points, whose centres are so far `apart`."""
    rng, targets = np.random.default_rng(seed), np.arange(200) % 2
    table = pd.DataFrame(rng.normal(apart * targets[:, None], size=(200, 3)), columns=["a", "b", "c"])
    return table.assign(label=np.array(["cat", "dog"])[targets])


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in range(3):
        clouds(seed).to_csv(f"{seed}.csv", index=False)
    return ["0.csv", "1.csv"]


def test_a_watched_workbook_is_read_by_the_named_sheet(tmp_path):
    for seed in range(3):
        with pd.ExcelWriter(tmp_path / f"{seed}.xlsx") as book:
            clouds(seed, apart=-4).to_excel(book, sheet_name="draft", index=False)
            clouds(seed).to_excel(book, sheet_name="final", index=False)
    words = ["0.xlsx", "1.xlsx", "--watch", "2.xlsx", "--sheet", "final", "--heads", "shared", "--out", "out"]
    done = command_here("compare", *words, *QUICK, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert llp.load_results(tmp_path / "out").watched["score"].min() > 0.9


def test_a_model_that_learned_nothing_is_not_saved_and_the_report_says_why(files, tmp_path):
    clouds(1).assign(a=0.0, b=0.0, c=np.arange(200) // 2 + np.arange(200) % 2 * 1e-4).to_csv("1.csv", index=False)
    done = command_here("compare", *files, *QUICK, "--save-model", "model", "--out", "out")
    assert done.returncode == 1 and "No model was saved" in done.stderr
    assert not (tmp_path / "model").exists()
    assert "No model was saved" in (tmp_path / "out/README.md").read_text(encoding="utf-8")
    assert command_here("render", "out").returncode == 0


def test_another_model_is_replaced_only_on_request(files, tmp_path):
    def compare(*words):
        return command_here("compare", *words, *QUICK, "--save-model", "model")

    assert compare(*files).returncode == compare(*files).returncode == 0
    stages, weights = (
        len(list((tmp_path / "store/stages").iterdir())),
        (tmp_path / "model/model.safetensors").read_bytes(),
    )
    refused = compare("0.csv", "2.csv")
    assert refused.returncode == 2 and "--overwrite" in refused.stderr
    assert len(list((tmp_path / "store/stages").iterdir())) == stages
    assert (tmp_path / "model/model.safetensors").read_bytes() == weights
    assert compare("0.csv", "2.csv", "--overwrite").returncode == 0
    assert (tmp_path / "model/model.safetensors").read_bytes() != weights


def test_rows_to_keep_need_a_model_to_keep_them_with(files):
    done = command_here("compare", *files, "--keep-rows", 5)
    assert done.returncode == 2 and "--save-model" in done.stderr


@pytest.fixture
def texts(llama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "new.jsonl").write_text("\n".join(DIALECTS[0].train.inputs))
    (tmp_path / "two.jsonl").write_text("\n".join(DIALECTS[1].train.inputs[:2]))
    return ["compare", "new.jsonl", "--model", llama, "--watch", "two.jsonl", "--save-model", "tuned"]


def test_a_language_model_that_could_not_be_chosen_is_refused_before_training(texts, tmp_path):
    done = command_here(*texts)
    assert done.returncode == 2 and "too few texts" in done.stderr
    assert not (tmp_path / "store/stages").exists()
    done = command_here(*texts, *QUICK, "--lr", 0.01)
    assert done.returncode == 0 and (tmp_path / "tuned/model.safetensors").exists(), done.stderr


def test_a_language_model_that_got_worse_is_not_saved(texts, tmp_path):
    done = command_here(*texts, *QUICK, "--lr", 5)
    assert done.returncode == 1 and "did not lower the loss" in done.stderr
    assert not (tmp_path / "tuned").exists()


def test_a_rare_class_that_is_found_counts_as_learned(files, tmp_path):
    for seed in range(2):
        rows = pd.concat(clouds(10 * seed + k, apart=8) for k in range(10)).reset_index(drop=True)
        rows.drop(rows.index[rows["label"] == "dog"][40:]).to_csv(f"{seed}.csv", index=False)  # 4% are dogs
    done = command_here("compare", *files, *QUICK, "--epochs", 10, "--save-model", "model", "--out", "out")
    assert done.returncode == 0 and "majority" not in done.stderr, done.stderr
    assert llp.load_results("out").summary()["learning_accuracy"].item() > 0.99
