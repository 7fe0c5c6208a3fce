"""No row that either model is known to have trained on checks it, and `diff` follows the changes of labels."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from shared_kernel import command_here

import ll_pretrain as llp
from ll_pretrain.models.manifest import read_manifest
from ll_pretrain.testing.models import tiny_classifier
from ll_pretrain.testing.tasks import own_labels, toy_texts

COLUMNS = ["w", "x", "y", "z"]


def clouds(rows, seed=0):
    targets = np.arange(rows) % 4
    points = np.random.default_rng(seed).normal(size=(rows, 4)) + 3 * np.eye(4)[targets]
    return pd.DataFrame(points.astype(np.float32), columns=COLUMNS).assign(label=np.array(list("abcd"))[targets])


def saved(tasks, folder, model="mlp"):
    llp.run_study(tasks, model, method="lda", seeds=1).save_model(folder)
    return folder


def test_diff_leaves_out_what_trained_either_model_in_any_order_and_export(tmp_path):
    table = clouds(200)
    (first,), (second,) = llp.load_tasks(table[:100], names=["t"]), llp.load_tasks(table[100:], names=["t"])
    models = saved(first, tmp_path / "first"), saved(second, tmp_path / "second")
    trained = sorted({*first.train.rows, *(100 + second.train.rows)})
    table[::-1][["label", *COLUMNS[::-1]]].to_csv(tmp_path / "all.csv", index=False, float_format="%g")
    changes = llp.diff(*models, tmp_path / "all.csv", max_drop=50)
    assert set(199 - changes.answers["row"]) == set(range(200)) - set(trained)
    assert changes.notes == ["Left out of 'all': 140 of its 200 rows, which one of the models was trained on."]

    table.iloc[trained].assign(label=list("ab") * 70).to_csv(tmp_path / "seen.csv", index=False)
    done = command_here("diff", *models, tmp_path / "all.csv", tmp_path / "seen.csv", "--max-drop", 50)
    assert done.returncode == 2 and "nothing to check in 'seen'" in done.stderr
    assert list(llp.diff(*models, [tmp_path / "all.csv", tmp_path / "seen.csv"]).tasks["name"]) == ["all"]
    with pytest.raises(llp.UserError, match="No row is left"):
        llp.diff(*models, tmp_path / "seen.csv")


@pytest.mark.parametrize(("other_labels", "rows"), [("abcd", 0), ("pqrs", 20)])
def test_rows_of_another_head_count_only_with_the_same_label(other_labels, rows, tmp_path):
    (task,) = llp.load_tasks(clouds(100), names=["mine"])
    other = replace(task, name="other", labels=tuple(other_labels), train=task.test, test=task.validation)
    model = saved([other, task], tmp_path / "model")
    scored = replace(task, test=replace(task.test[np.r_[:20, 0]], inputs=np.r_[task.test.inputs, [[9, 9, 9, 9]]]))
    assert llp.diff(model, model, scored).tasks["rows"].item() == rows + 1


def test_an_image_is_known_again_beside_larger_ones(tmp_path):
    rng = np.random.default_rng(0)

    def add(numbers, side):
        for k in numbers:
            (folder := tmp_path / "photos" / "ab"[k % 2]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(256, size=(side, side, 3), dtype=np.uint8)).save(folder / f"{k}.png")

    add(range(20), side=8)
    (task,) = llp.load_tasks(tmp_path / "photos")
    model = saved(task, tmp_path / "model", tiny_classifier(tmp_path, "vit"))
    add(range(20, 24), side=16)
    assert llp.diff(model, model, tmp_path / "photos").tasks["rows"].item() == 24 - len(task.train)


def test_a_cumulative_export_is_checked_only_on_rows_that_never_trained(tmp_path):
    """A fifth of such a file was once drawn anew each month, so that 96 of its 160 check rows had just been taught."""
    table = clouds(800)
    checked, models = set(), ["mlp", tmp_path / "january", tmp_path / "february"]
    for rows, before, after in zip([600, 800], models, models[1:], strict=False):
        export = table[:rows].sample(frac=1, random_state=rows)
        export.to_csv(tmp_path / "export.csv", index=False)
        changes = llp.learn(before, tmp_path / "export.csv", after, method="lda")
        now = set(export.index[changes.answers["row"]])
        assert checked == {row for row in now if row < 600} or not checked
        checked = now
    assert 40 < len(checked) <= 80
    assert set(llp.diff(*models[1:], table).answers["row"]) == checked

    (head,) = read_manifest(models[2]).heads  # its sums hold each of the other rows once, and no more
    assert head.sums["counts"].tolist() == table.drop(index=list(checked)).groupby("label").size().tolist()


def test_diff_follows_renames_and_merges_and_leaves_out_retired_labels(tmp_path):
    old, unseen = saved(llp.load_tasks(clouds(200)), tmp_path / "old"), clouds(100, seed=1)
    said = llp.load_model(old).predict(unseen)["prediction"]
    llp.learn(old, out=tmp_path / "renamed", rename=dict(zip("abcd", "pqrs", strict=True)))
    for models in [(old, tmp_path / "renamed"), (tmp_path / "renamed", old)]:
        for rows in (unseen, unseen.replace({"a": "P"})):
            changes = llp.diff(*models, rows, max_drop=0)
            assert changes.examples.empty and changes.tasks["before"].item() == (said == unseen["label"]).mean()

    llp.learn(tmp_path / "renamed", out=tmp_path / "last", rename={"p": "q"}, retire="s")
    changes = llp.diff(old, tmp_path / "last", unseen, max_drop=10, out=tmp_path / "page")
    is_right = (said.replace("a", "b") == unseen["label"].replace("a", "b"))[unseen["label"] != "d"]
    assert changes.tasks[["rows", "before"]].to_numpy().tolist() == [[75, is_right.mean()]]
    assert set(changes.classes["label"]) == {"q", "r"} and "25 rows of the retired 's'" in changes.notes[0]
    assert "flips" in json.loads(changes.to_json())["tasks"][0]["measures"]


def test_kept_rows_of_a_model_without_a_record_give_no_accuracy_and_a_limit_asks_for_check_rows(tmp_path):
    tasks = toy_texts(0, rows=200), own_labels(toy_texts(1, rows=200))
    old, new = (pd.DataFrame({"text": t.train.inputs, "label": np.array(t.labels)[t.train.targets]}) for t in tasks)
    given = {"model": tiny_classifier(tmp_path), "tasks": new, "task": "tiny-bert", "keep": old}
    with pytest.raises(llp.UserError, match=r"nothing to check.*--check"):
        llp.learn(**given, out=tmp_path / "next", max_drop=100)
    changes = llp.learn(**given, out=tmp_path / "next", limits={"class": 100, "new": 0})
    assert changes.overall.empty and any("--check" in note for note in changes.notes)
