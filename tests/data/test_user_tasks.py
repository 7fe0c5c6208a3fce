"""From a user's sources to tasks, and to a report."""

import json
from uuid import uuid4

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from helpers import ROOT, text_study
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from shared_kernel import command_here
from user_files import frame, image_folder, sizes

import ll_pretrain as llp
from ll_pretrain.data import images
from ll_pretrain.data.hub import take_rows
from ll_pretrain.data.user import sources
from ll_pretrain.studies.suggestions import MINILM, suggest_settings
from ll_pretrain.testing.tasks import toy_texts


def test_missing_splits_are_stratified_seeded_and_keep_identical_texts_together():
    data = pd.concat([frame(100, "aaab")] * 2)
    (task,), (again,), (other,) = llp.load_tasks(data), llp.load_tasks(data), llp.load_tasks(data, seed=1)
    assert sizes(task) == [140, 20, 40]
    assert list(np.bincount(task.test.targets)) == [30, 10]
    assert not set(task.train.inputs) & {*task.test.inputs, *task.validation.inputs}
    assert task.digest == again.digest != other.digest


def test_a_folder_s_splits_are_kept_and_overlap_and_tiny_classes_are_said(tmp_path):
    pd.concat([frame(50), frame(2, "c", 500)]).to_csv(tmp_path / "train.csv", index=False)
    frame(10, start=100).rename(columns=str.upper).to_json(tmp_path / "dev.jsonl", orient="records", lines=True)
    frame(20, start=47).to_parquet(tmp_path / "test.parquet")
    (tmp_path / "README.txt").write_text("about")
    (task,) = llp.load_tasks(tmp_path)
    assert (task.name, sizes(task)) == (tmp_path.name, [49, 10, 20])
    assert "also test or validation rows: 3" in task.notes[0]
    assert "fewer than 5 training rows: 'c'" in task.notes[1]


def test_a_label_only_in_the_test_file_is_an_error():
    with pytest.raises(llp.UserError, match="label 'z', but no training row"):
        llp.load_tasks({"train": frame(), "test": frame(10, "az")})


def test_a_split_column_is_used():
    (task,) = llp.load_tasks(frame(20, Split=["Train"] * 14 + ["val"] * 2 + ["test"] * 4))
    assert (sizes(task), task.test.inputs[0]) == ([14, 2, 4], "row 16")


def test_a_hub_data_set_with_class_names_and_secret_test_labels(monkeypatch):
    def split(rows, labels, start):
        return datasets.Dataset.from_pandas(frame(rows, labels, start)).cast_column(
            "label", datasets.ClassLabel(names=["yes", "no"])
        )

    made = datasets.DatasetDict(
        train=split(50, [0, 1], 0), validation=split(8, [0, 0, 0, 1], 50), test=split(9, [-1], 60)
    )
    monkeypatch.setattr(
        sources, "hub_tables", {"an-owner/set:one": {k: v.data.table for k, v in made.items()}}.__getitem__
    )
    (task,), (in_memory,) = llp.load_tasks("an-owner/set:one"), llp.load_tasks(made)
    assert (task.labels, sizes(task), task.digest) == (("no", "yes"), [45, 5, 8], in_memory.digest)
    assert list(task.test.targets[:4]) == [1, 1, 1, 0]
    assert "test split has no labels" in task.notes[0]
    assert set(llp.load_tasks(made["train"].select(range(20, 50)))[0].test.inputs) < set(frame(30, start=20)["text"])
    with pytest.raises(llp.UserError, match="no file or folder, and could not be loaded"):
        llp.load_tasks("an-owner/other")


def test_a_mistyped_path_is_not_sent_to_the_hub(monkeypatch):
    monkeypatch.chdir(ROOT)
    with pytest.raises(llp.UserError, match=r"Did you mean 'tickets\.csv'"):
        llp.load_tasks("examples/tickets")


@pytest.mark.parametrize(
    ("values", "order"),
    [
        (["March", "January", "February"], [1, 2, 0]),
        (["01/2024", "12/2023", "02/2024"], [1, 0, 2]),
        (["2024-02", "2023-11", "2024-01"], [1, 2, 0]),
        (["Q1 2024", "Q3 2023", "Q4 2023"], [1, 2, 0]),
        (["1/13/2024", "12/1/2023", "2/1/2024"], [1, 0, 2]),
        (["week 10", "week 9", "week 11"], [1, 0, 2]),
        (["toys", "books", "music"], [0, 1, 2]),
    ],
)
def test_cuts_by_a_column_come_in_their_order(values, order):
    tasks = llp.load_tasks(frame(90, part=np.repeat(values, 30)), cut_by="Part")
    assert [task.name for task in tasks] == [values[k] for k in order]
    assert [set(task.train.rows // 30) for task in tasks] == [{k} for k in order]


def suggested(tasks, **given):
    return {name: found.value for name, found in suggest_settings(tasks, torch.device("cpu"), given).items()}


def test_only_cuts_with_the_same_labels_share_a_head(bert):
    months = llp.load_tasks(pd.concat([frame(30, "abc", month=1), frame(30, "ac", 30, month=2)]), cut_by="month")
    domains = llp.load_tasks(pd.concat([frame(30, "ab", site=1), frame(30, "cd", 30, site=2)]), cut_by="site")
    files = llp.load_tasks(frame(), frame(start=100))
    assert (months[1].labels, set(months[1].train.targets), domains[1].labels) == (("a", "b", "c"), {0, 2}, ("c", "d"))
    assert [suggested(tasks, model=bert)["heads"] for tasks in (months, domains, files)] == [
        "shared",
        "growing",
        "per-task",
    ]


def test_cuts_by_class():
    data = frame(100, "abcde")
    assert [task.labels for task in llp.load_tasks(data, cut_classes=2)] == [("a", "b"), ("c", "d", "e")]
    (task,) = llp.load_tasks(data, cut_classes=[["E", "a"]])
    assert [task.labels[k] for k in task.train.targets] == list(data["label"][task.train.rows])


def test_max_rows_samples_and_says_so():
    (task,) = llp.load_tasks(frame(1000), max_rows=100)
    assert (sum(sizes(task)), "sample of 100 of the 1,000 rows" in task.notes[0]) == (100, True)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (frame(labels="a"), {}, "needs two classes"),
        (frame(2), {}, "too few different rows"),
        (frame(), {"cut_classes": 2}, "cannot be cut"),
        (frame(), {"test_share": 1}, "test_share must be"),
        (frame(), {"labels": "label"}, "Did you mean 'label'"),
        (frame(4, day=["1/2/2024", "2/1/2024"] * 2), {"cut_by": "day"}, "day or month first"),
        (frame(4).assign(text=[Image.new("L", (2, 2))] * 4), {}, "one text or number a row"),
        (3, {}, "is a int"),
    ],
)
def test_bad_requests(source, options, message):
    with pytest.raises(llp.UserError, match=message):
        llp.load_tasks(source, **options)


def test_files_of_one_name_are_told_apart(tmp_path):
    for folder in ("a", "b"):
        (tmp_path / folder).mkdir()
        frame().to_csv(tmp_path / folder / "data.csv")
    assert [task.name for task in llp.load_tasks(sorted(tmp_path.glob("*/*.csv")))] == ["a/data.csv", "b/data.csv"]


def test_a_data_file_edited_in_place_is_trained_again(tmp_path, bert):
    def trained(data):
        data.to_csv(tmp_path / "a.csv", index=False)
        return text_study(bert, llp.load_tasks(tmp_path / "a.csv")).trained

    assert [trained(frame(20)), trained(frame(20)), trained(frame(20).replace("row 3", "row x"))] == [1, 0, 1]


@given(st.lists(st.integers(0, 5), min_size=1, max_size=4), st.lists(st.integers(0, 99)))
def test_taking_rows_by_chunk_equals_arrow_s_take(lengths, picks):
    column = pa.chunked_array([list(range(10 * k, 10 * k + n)) for k, n in enumerate([*lengths, 1])], pa.int64())
    rows = np.array(picks, dtype=int) % len(column)
    assert take_rows(column, rows).equals(column.take(rows))


def test_images_of_every_kind_are_read_as_a_viewer_shows_them(tmp_path):
    odd = image_folder(tmp_path) / "odd"
    odd.mkdir()
    upright = np.zeros((40, 20, 3), np.uint8)
    upright[:20] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned a quarter clockwise
    Image.fromarray(np.rot90(upright)).save(odd / "0 turned.JPG", exif=exif)
    Image.new("L", (5, 9), 100).save(odd / "1 grey.png")
    Image.new("RGBA", (64, 30), (255, 0, 0, 0)).save(odd / "2 clear.png")
    Image.new("CMYK", (12, 12), (255, 0, 0, 0)).save(odd / "3 cyan.jpg")
    Image.fromarray(np.full((8, 8), 32768, np.uint16)).save(odd / "4 deep.png")
    (odd / "5 cut.png").write_bytes((tmp_path / "cat" / "0.png").read_bytes()[:200])
    (odd / "6 empty.jpg").touch()
    for stray in ("notes.txt", ".DS_Store", "._0.jpg", "Thumbs.db"):
        (odd / stray).write_text("stray")

    (task,) = llp.load_tasks(tmp_path, image_size=32)
    found = {row: x for split in task.splits.values() for row, x in zip(split.rows, split.inputs, strict=True)}
    assert (len(found), found[0].shape) == (25, (32, 32, 3))
    corners = np.array([found[20][0, -1], found[20][-1, 0], *(found[k][3, 3] for k in range(21, 25))])
    assert np.allclose(corners, [[255] * 3, [0] * 3, [100] * 3, [255] * 3, [0, 255, 255], [128] * 3], atol=6)
    notes = " ".join(task.notes)
    assert all(name in notes for name in ("odd/5 cut.png", "odd/6 empty.jpg", "1 files are not images"))


def test_image_folders_with_splits_and_datasets_of_images_agree(tmp_path):
    image_folder(tmp_path / "train"), image_folder(tmp_path / "Test", count=3, seed=1)
    (task,) = llp.load_tasks(tmp_path)
    assert (sizes(task), task.train.inputs.shape[1:]) == ([18, 2, 6], (16, 16, 3))

    def rows(folder):
        files = sorted(folder.glob("*/*"))
        made = datasets.Dataset.from_dict(
            {"image": list(map(str, files)), "label": [file.parent.name for file in files]}
        )
        return made.cast_column("image", datasets.Image())

    assert llp.load_tasks({"train": rows(tmp_path / "train"), "test": rows(tmp_path / "Test")})[0].digest == task.digest


@pytest.mark.parametrize(
    ("train", "test"),
    [("training_set", "test_set"), ("seg_train/seg_train", "seg_test/seg_test"), ("all/TrainData", "all/val")],
)
def test_split_folders_are_not_taken_for_classes(tmp_path, train, test):
    image_folder(tmp_path / train), image_folder(tmp_path / test, count=3, seed=1)
    (task,) = llp.load_tasks(tmp_path)
    assert (task.labels, sizes(task)) == (("cat", "dog"), [18, 2, 6])


def test_a_class_may_be_called_train(tmp_path):
    image_folder(tmp_path / "vehicles", ("bus", "train"))
    assert llp.load_tasks(tmp_path)[0].labels == ("bus", "train")


def test_the_files_of_a_folder_may_differ_in_their_headers(tmp_path):
    frame(50).to_csv(tmp_path / "trainset.csv", index=False)
    frame(8, start=50).to_csv(tmp_path / "dev.csv", index=False, header=False)
    frame(10, start=60).set_axis(["review", "mood"], axis=1).to_csv(tmp_path / "holdout.csv", index=False)
    frame(3).to_csv(tmp_path / "extra.csv")
    (task,) = llp.load_tasks(tmp_path, text="text|review", label="label|mood")
    assert sizes(task) == [50, 8, 10]
    assert "name no split: 'extra.csv'" in " ".join(task.notes)


def test_a_frame_s_other_columns_may_be_of_any_type():
    days = pd.Series(pd.date_range("2024-01-02", periods=59))
    data = frame(59, id=[uuid4() for _ in days], band=pd.cut(range(59), 3), month=days.dt.to_period("M"))
    assert [task.name for task in llp.load_tasks(data, cut_by="month")] == ["2024-01", "2024-02"]


def test_an_image_beyond_the_limit_is_named_without_being_decoded(tmp_path, monkeypatch):
    Image.new("RGB", (40, 40)).save(image_folder(tmp_path) / "cat" / "huge.png")
    monkeypatch.setattr(images, "MOST_PIXELS", 1000)
    assert "huge.png (over 1,000 pixels)" in llp.load_tasks(tmp_path)[0].notes[0]


def test_inspect_prints_json():
    found = json.loads(command_here("inspect", ROOT / "examples" / "reviews.csv", "--json").stdout)
    first = (ROOT / "examples" / "reviews.csv").read_text().splitlines()[1].rpartition(",")[0]
    expected = {"rows": 90, "inputs": ["review"], "label": "sentiment", "labels": {"negative": 45, "positive": 45}}
    assert (expected | {"first": first}).items() <= found.items()


def test_compare_on_one_file_cut_by_month(tmp_path, bert):
    train = toy_texts(0, rows=120).train
    data = pd.DataFrame({"text": train.inputs, "label": np.array(["<script>", "=1+1"])[train.targets]})
    data.assign(month=np.repeat(["$x_$", "<b>May"], 60)).to_csv(tmp_path / "my data=1.csv", sep=";", index=False)
    options = "--cut-by month --seeds 2 --epochs 1 --method finetune --method er --init pretrained --init random"
    done = command_here("compare", "my data=1.csv", "--model", bert, *options.split(), "-p", "lr", "1e-9", cwd=tmp_path)
    assert done.returncode == 0, done.stderr

    out = tmp_path / "outputs" / "runs" / "compare"
    page, runs = (out / "report.html").read_text(encoding="utf-8"), pd.read_csv(out / "runs.csv")
    assert all(words in page for words in ("one shared head", "barely learned", "&lt;b&gt;May", "--init shuffled"))
    assert (len(runs), set(runs["heads"]), set(runs["lr"])) == (8, {"shared"}, {1e-9})
    assert set(pd.read_csv(out / "claims.csv")["verdict"]) == {"untested"}


@pytest.mark.download("timm/resnet18.tv_in1k")
def test_compare_chooses_a_model_for_image_folders(tmp_path):
    folders = [image_folder(tmp_path / name, seed=k) for k, name in enumerate(["pets", "more pets"])]
    done = command_here(
        "compare", *folders, "--seeds", 1, "--epochs", 1, "--method", "finetune", "--out", tmp_path / "out"
    )
    assert done.returncode == 0, done.stderr
    assert "model torchvision/resnet18" in done.stderr
    assert list(pd.read_csv(tmp_path / "out" / "scores.csv")["eval_task"]) == ["pets", "pets", "more pets"]


@pytest.mark.download(MINILM)
def test_compare_gives_ewc_a_strength_that_scales_itself(tmp_path):
    files = [ROOT / "examples" / f"{name}.csv" for name in ("tickets", "reviews")]
    done = command_here("compare", *files, "--seeds", 1, "--epochs", 1, "--method", "ewc", "--out", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    assert list(pd.read_csv(tmp_path / "out" / "runs.csv")["method"]) == ["ewc"]
