"""Files with a slip in them, or with an unusual first row."""

import numpy as np
import pandas as pd
import pytest
from shared_kernel import command_here

import ll_pretrain as llp
from ll_pretrain.data.user.for_predicting import new_rows
from ll_pretrain.data.user.options import Options

ROWS = [f"the parcel number {k} has not come yet,{('late', 'lost')[k % 2]}" for k in range(60)]
QUICK = ["--method", "finetune", "--seeds", 1, "--epochs", 1]


def clouds(seed):
    """Two classes of 100 points each."""
    targets = np.arange(200) % 2
    points = np.random.default_rng(seed).normal(4.0 * targets[:, None], size=(200, 3))
    return pd.DataFrame(points, columns=["a", "b", "c"]).assign(label=np.array(["cat", "dog"])[targets])


def load(tmp_path, lines, encoding="utf-8"):
    (tmp_path / "data.csv").write_bytes("\n".join(lines).encode(encoding))
    return llp.load_tasks(tmp_path / "data.csv")[0]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "I don\u2019t like \u201cthis\u201d \u2013 it cost \u20ac20"),
        ("cp1250", "Płatność nie została zaksięgowana, proszę o szybką odpowiedź"),
        ("cp1251", "Посылка до сих пор не пришла"),
    ],
)
def test_an_encoding_shows_however_late_its_letters_come(encoding, text, tmp_path):
    plain = [f"the parcel number {k} has not come yet,late" for k in range(3000)]
    task = load(tmp_path, ["text,label", *plain, *(f'"{text} {k}",lost' for k in range(50))], encoding)
    assert f"{text} 7" in {text for split in task.splits.values() for text in split.inputs}
    assert any("The encoding of data.csv" in note for note in task.notes)


def test_a_text_in_the_label_s_column_is_no_class_and_is_not_quoted(tmp_path):
    task = load(tmp_path, ["text,label", *ROWS, "late,my card 4111 was stolen from the shop"])
    assert task.labels == ("late", "lost")
    assert "row 61" in " ".join(task.notes) and "4111" not in " ".join(task.notes)


def test_a_survey_s_long_header_is_not_taken_for_a_row(tmp_path):
    with pytest.raises(llp.UserError, match="--header or --no-header"):
        load(tmp_path, ["Please tell us why you gave this score,Theme", *(row.title() for row in ROWS)])


@pytest.mark.parametrize("label", ["late, broken", "torn;wet", "torn,wet"])
def test_a_list_of_labels_needs_no_part_to_recur(label, tmp_path):
    with pytest.raises(llp.UserError, match="several labels"):
        load(tmp_path, ["text,label", *ROWS, *(f'the box {k} was open,"{label}"' for k in range(9))])


@pytest.mark.parametrize("amount", ["{},250", "${},250.00", "1{},50"])
def test_lines_that_end_with_an_amount_stay_whole(amount, tmp_path):
    lines = [f"Invoice total is {amount.format(k)}" for k in range(1, 7)]
    (tmp_path / "new.txt").write_text("\n".join(lines))
    assert list(new_rows(tmp_path / "new.txt", "text", Options())[0].iloc[:, 0]) == lines


def test_files_of_the_same_names_in_another_folder_are_other_data(tmp_path):
    for seed, client in enumerate(("acme", "globex")):
        (tmp_path / client).mkdir()
        for k in range(2):
            clouds(2 * seed + k).to_csv(tmp_path / client / f"{k}.csv", index=False)
        assert command_here("compare", "0.csv", "1.csv", *QUICK, "--out", "out", cwd=tmp_path / client).returncode == 0
    scores = pd.read_csv(tmp_path / "globex/out/scores.csv")
    for words in (["render", "out"], ["compare", "0.csv", "1.csv", *QUICK]):
        done = command_here(*words, "--out", "../globex/out", cwd=tmp_path / "acme")
        assert done.returncode == 2 and "--overwrite" in done.stderr
    assert pd.read_csv(tmp_path / "globex/out/scores.csv").equals(scores)
    again = command_here("compare", "acme/0.csv", tmp_path / "acme/1.csv", *QUICK, "--out", "acme/out", cwd=tmp_path)
    assert again.returncode == 0, again.stderr


def test_vectors_to_label_need_not_have_the_names_that_were_trained_on(tmp_path):
    clouds(0).drop(columns="label").to_csv(tmp_path / "bare.csv", index=False, header=False)
    renamed = clouds(0).rename(columns={"a": "p", "b": "q", "c": "r"})
    llp.run_study(llp.load_tasks(clouds(0)), "mlp", seeds=1).save_model(tmp_path / "model")
    model = llp.load_model(tmp_path / "model")
    right = list(model.predict(clouds(0))["confidence"])
    assert list(model.predict(tmp_path / "bare.csv")["confidence"]) == pytest.approx(right)
    assert list(model.predict(renamed, text="p+q+r")["confidence"]) == right
