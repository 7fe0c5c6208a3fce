"""Saving a run's model, predicting with it, and starting a later study from it."""

import io
import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from helpers import IMAGES, TEXTS, image_study, stored, text_study, uncalibrated
from PIL import Image
from safetensors.torch import load_file
from shared_kernel import command_here
from transformers import AutoModel, AutoTokenizer

import ll_pretrain as llp
from ll_pretrain.cli.main import main
from ll_pretrain.data.user.for_predicting import new_rows
from ll_pretrain.data.user.options import Options
from ll_pretrain.results.spreadsheets import csv_text
from ll_pretrain.studies.suggestions import suggest_settings
from ll_pretrain.testing.models import tiny_transformer
from ll_pretrain.testing.tasks import toy_texts, toy_vectors

RANDOM = {"init": "random", "image_size": 16, "lr": 0.01}
STUDIES = {
    "bert": lambda folder: text_study(tiny_transformer(folder)),
    "distilbert with lora": lambda folder: text_study(tiny_transformer(folder, "distilbert"), lora=2, lr=0.03),
    "pairs, one head": lambda folder: text_study(tiny_transformer(folder), PAIRS, heads="shared"),
    "timm with lora": lambda _: image_study(IMAGES[:2], "resnet10t", lora=2, **RANDOM),
    "a vit of fixed size": lambda _: image_study(IMAGES[:2], "test_vit", **RANDOM | {"image_size": 32}),
    "torchvision": lambda _: image_study(IMAGES[:1], "torchvision/resnet18", **RANDOM),
}
PAIRS = [toy_texts(k, pair=True) for k in range(2)]
TASKS = {task.name: task for task in [*IMAGES, *TEXTS]}


def loss_and_accuracy(table, task):
    """Of a task of two classes, in which the confidence tells both probabilities."""
    right = table["prediction"] == np.array(task.labels)[task.test.targets]
    return -np.log(np.where(right, table["confidence"], 1 - table["confidence"])).mean(), right.mean()


@pytest.mark.parametrize("kind", STUDIES)
def test_a_saved_model_repeats_the_study_s_scores(kind, tmp_path):
    results = STUDIES[kind](tmp_path)
    results.save_model(tmp_path / "saved")
    model = uncalibrated(tmp_path / "saved")
    for row in results.scores.query("stage == stage.max()").itertuples():
        task = PAIRS[row.eval_position - 1] if "pairs" in kind else TASKS[row.eval_task]
        assert loss_and_accuracy(model.predict(task.test, task.name), task) == pytest.approx(
            (row.loss, row.score), rel=1e-3
        )
    assert {path.suffix for path in (tmp_path / "saved").iterdir()} <= {".json", ".safetensors", ".txt", ".md"}
    assert not any(str(tmp_path).encode() in path.read_bytes() for path in (tmp_path / "saved").iterdir())


@pytest.fixture(scope="module")
def saved_once(bert, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved once")
    text_study(bert, epochs=3, store=folder / "store", device="cpu").save_model(folder / "saved")
    return folder / "saved"


@pytest.fixture
def saved(saved_once, tmp_path):
    return shutil.copytree(saved_once, tmp_path / "saved")


def test_transformers_opens_it_without_this_package(saved):
    inputs = AutoTokenizer.from_pretrained(saved)(["w1 w2 w3"], return_tensors="pt")
    heads, features = load_file(saved / "heads.safetensors"), AutoModel.from_pretrained(saved)(**inputs)[0][:, 0]
    expected = (features @ heads["1.weight"].T + heads["1.bias"]).softmax(1).max().item()
    assert uncalibrated(saved).predict(["w1 w2 w3"], "keywords 1")["confidence"].item() == pytest.approx(expected)


def test_image_files_are_read_as_for_training_and_timm_opens_the_model(tmp_path, caplog):
    rng = np.random.default_rng(0)
    for k in range(24):
        (folder := tmp_path / "pets" / ("test" if k < 8 else "train") / "ab"[k % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(255, size=(9 + k % 12, 20 if k > 7 else 11, 3), dtype=np.uint8)).save(
            folder / f"{k}.png"
        )
    (task,) = llp.load_tasks(tmp_path / "pets")
    results = image_study([task], "resnet10t", **RANDOM)
    results.save_model(tmp_path / "saved")
    (tmp_path / "pets/test/a/zz.png").write_text("junk")
    table = uncalibrated(tmp_path / "saved").predict(tmp_path / "pets/test")
    assert loss_and_accuracy(table.dropna(), task)[0] == pytest.approx(results.scores["loss"].item(), rel=1e-3)
    assert (len(table), "zz.png" in caplog.text) == (9, True)
    net = timm.create_model(f"local-dir:{tmp_path / 'saved'}", pretrained=True)
    assert torch.equal(net.state_dict()["conv1.0.weight"], stored(results, 1)["encoder.net.conv1.0.weight"])


def deep_images(folder, brightest, kind=np.uint16):
    for k in range(20):
        (path := folder / "ab"[k % 2] / f"{k:02}.tif").parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full((8, 8), brightest * (k + 1) / 20, kind)).save(path)
    return folder


def test_deep_images_are_predicted_in_the_range_that_was_trained_on(tmp_path, caplog):
    tasks = llp.load_tasks(deep_images(tmp_path / "twelve", 4000), deep_images(tmp_path / "sixteen", 60000))
    image_study(tasks, "resnet10t", heads="shared", **RANDOM).save_model(tmp_path / "first")
    image_study(IMAGES[:1], tmp_path / "first", lr=1e-12).save_model(tmp_path / "later")
    for model in map(llp.load_model, (tmp_path / "first", tmp_path / "later")):
        for task in tasks:
            files = sorted((tmp_path / task.name).glob("*/*"))
            together = model.predict(files, task.name)["confidence"].to_numpy()
            assert model.predict(files[:1], task.name)["confidence"].item() == pytest.approx(together[0], rel=1e-4)
            as_trained = model.predict(task.train, task.name)["confidence"].to_numpy()
            assert together[task.train.rows] == pytest.approx(as_trained, rel=1e-4)
    with pytest.raises(llp.UserError, match=r"different ranges.*--task"):
        llp.load_model(tmp_path / "first").predict(files)
    assert "No prediction" not in caplog.text
    too_bright = model.predict(files, "twelve")["prediction"].isna()
    assert [file.name for file, refused in zip(files, too_bright, strict=True) if not refused] == ["00.tif"]
    assert "100% of its values are outside 0 to 4,095" in caplog.text
    spotted = np.full((8, 8), 2000, np.uint16)
    spotted[0, :4] = 60000
    Image.fromarray(spotted).save(tmp_path / "spotted.tif")
    assert model.predict([tmp_path / "spotted.tif"], "twelve")["prediction"].notna().all()


@pytest.mark.parametrize(("kind", "value", "white"), [(np.uint16, 4000, 65535), ("f", 3, 255), ("f", 0.05, 1)])
def test_a_model_without_a_range_reads_deep_images_as_version_0_1_0_did(tmp_path, caplog, kind, value, white):
    image_study(IMAGES[:1], "resnet10t", **RANDOM).save_model(tmp_path / "saved")
    assert "levels" not in (tmp_path / "saved/ll_pretrain.json").read_text()
    Image.fromarray(np.full((8, 8), value, kind)).save(tmp_path / "deep.tif")
    Image.new("L", (8, 8), round(value / white * 255)).save(tmp_path / "plain.png")
    deep, plain = uncalibrated(tmp_path / "saved").predict([tmp_path / "deep.tif", tmp_path / "plain.png"]).confidence
    assert deep == pytest.approx(plain, rel=1e-6)
    assert "records no range" in caplog.text


@pytest.mark.parametrize("content", ["mine\n", "id,prediction,confidence\n1,cat,0.9\n"])
def test_predict_s_refusal_speaks_of_the_file(saved, tmp_path, capsys, content):
    (out := tmp_path / "mine.csv").write_text(content)
    (tmp_path / "new.csv").write_text("text\nw1 w2\n")
    with pytest.raises(SystemExit, match="2"):
        main(["predict", str(saved), str(tmp_path / "new.csv"), "--task", "keywords 0", "--out", str(out)])
    message = capsys.readouterr().err
    assert f"{out} exists" in message and "folder" not in message.replace(str(out), "")
    assert out.read_text() == content


def test_predict_keeps_every_row_and_column_as_text(saved, tmp_path, capsys):
    (tmp_path / "new.csv").write_text("id,text,=x\n007,w1 w2,a\n008,,b\n009,=1+1,NA\n")
    with pytest.raises(SystemExit, match="0"):
        main(["predict", str(saved), str(tmp_path / "new.csv"), "--task", "keywords 0"])
    table = pd.read_csv(io.StringIO(capsys.readouterr().out), dtype=str, keep_default_na=False)
    assert table.iloc[:, :3].to_dict("list") == {
        "id": ["007", "008", "009"],
        "text": ["w1 w2", "", "'=1+1"],
        "'=x": ["a", "b", "NA"],
    }
    assert [label.startswith("class") for label in table["prediction"]] == [True, False, True]


def test_a_later_study_goes_on_from_the_encoder_and_the_heads(saved, tmp_path):
    before = uncalibrated(saved)
    later = text_study(saved, [TEXTS[1], TEXTS[3]], lr=1e-12)
    later.save_model(tmp_path / "later")
    after = uncalibrated(tmp_path / "later")
    assert set(after.tasks) == {task.name for task in TEXTS}
    for task in TEXTS[:3]:
        pd.testing.assert_frame_equal(after.predict(task.test, task.name), before.predict(task.test, task.name))
    renamed = text_study(saved, [replace(TEXTS[1], name="another")], lr=1e-12)
    assert renamed.scores["loss"][0] != later.scores["loss"][0]


def test_a_shared_head_goes_on_to_a_new_task_with_its_labels(bert, tmp_path):
    results = text_study(bert, heads="shared")
    results.save_model(tmp_path / "saved")
    later = text_study(tmp_path / "saved", TEXTS[3:], heads="shared", lr=1e-12)
    torch.testing.assert_close(stored(later, 1), stored(results, 3))
    later.save_model(tmp_path / "later")
    assert len(llp.load_model(tmp_path / "later").predict(["w1"])) == 1


def test_a_model_of_one_task_records_its_method_and_that_methods_state(tmp_path):
    llp.run_study(toy_vectors(0), "mlp(width=8)", method="ewc", seeds=1).save_model(tmp_path / "saved")
    assert json.loads((tmp_path / "saved/ll_pretrain.json").read_text())["history"]["method"] == "ewc"
    assert any(name.startswith("fisher/") for name in load_file(tmp_path / "saved/state.safetensors"))


def test_of_several_runs_the_best_on_validation_rows_is_saved(bert, tmp_path):
    results = text_study(bert, TEXTS[:1], lr=[1e-9, 3e-3, 1e-8], epochs=8)
    results.save_model(tmp_path / "saved")
    best = stored(results.select(lr=3e-3), 1)["heads.0.weight"]
    assert torch.equal(load_file(tmp_path / "saved/heads.safetensors")["0.weight"], best)


def test_mistakes_get_a_clear_error_and_lose_nothing(saved, bert, tmp_path):
    model = llp.load_model(saved)
    for call, message in [
        (lambda: text_study(bert).save_model(bert), "left alone"),
        (lambda: text_study("cnn").save_model(tmp_path / "cnn"), "cannot be saved"),
        (lambda: llp.load_model(bert), "has no ll_pretrain.json"),
        (lambda: model.predict(["w1"]), "Choose one with --task"),
        (lambda: model.predict(["w1"], "keyword 0"), "Did you mean"),
        (lambda: model.predict([("a", "b")], "keywords 0"), "seems to hold pairs"),
        (lambda: model.predict(IMAGES[0].test, "keywords 0"), "not images"),
        (lambda: model.predict([""], "keywords 0"), "nothing to label"),
        (lambda: model.predict(pd.DataFrame({"text": ["a"], "prediction": [1]}), "keywords 0"), "already has"),
    ]:
        with pytest.raises(llp.UserError, match=message):
            call()
    manifest = json.loads((saved / "ll_pretrain.json").read_text())
    damage = [{"heads": 3}, {"heads_digest": ""}, {"size": 0}, {"size": "8"}]
    for change, message in [({"format": 4}, "newer"), *((change, "damaged") for change in damage)]:
        (saved / "ll_pretrain.json").write_text(json.dumps(manifest | change))
        with pytest.raises(llp.UserError, match=message):
            llp.load_model(saved)


def test_three_files_go_through_compare_a_saved_model_and_predict(bert, tmp_path):
    files = [tmp_path / f"{name}.csv" for name in ("tickets", "reviews", "headlines")]
    for path, task in zip(files, TEXTS, strict=False):
        rows = [pd.DataFrame({"text": split.inputs, "label": split.targets}) for split in task.splits.values()]
        pd.concat(rows).to_csv(path, index=False)
    options = ["--model", bert, "--seeds", 1, "--epochs", 8, "--lr", 0.01, "--method", "lwf", "--search-orders", 2]
    done = command_here("compare", *files, *options, "--save-model", "model", "--out", "model", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert pd.read_csv(tmp_path / "model/runs.csv")["order"].nunique() == 2
    assert "holds none of the rows" in (tmp_path / "model/README-model.md").read_text(encoding="utf-8")
    assert "What should you do?" in (tmp_path / "model/README.md").read_text(encoding="utf-8")
    assert "With one seed, a lead is judged by its paired interval over the test rows" in done.stderr
    assert re.search(r"Saved in model, for ll-pretrain predict: LwF, \w+ > \w+ > \w+, the best", done.stderr)
    done = command_here("predict", "model", files[1], "--task", "reviews", "--out", "labelled.csv", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    unseen = llp.diff(tmp_path / "model", tmp_path / "model", files[1]).answers["row"]
    table = pd.read_csv(tmp_path / "labelled.csv", dtype=str).iloc[unseen]
    scores = json.loads((tmp_path / "model/ll_pretrain.json").read_text())["history"]["scores"]
    assert scores["reviews"]["score"] == pytest.approx((table["prediction"] == table["label"]).mean())


@pytest.mark.parametrize(
    "text", ["The printer is on fire.", "word " * 500 + "example.com", "打印机着火了。" * 20], ids=range(3)
)
def test_a_bare_text_is_told_to_come_in_a_list(text):
    with pytest.raises(llp.UserError, match=r"(no file or folder|Cannot open) .* goes in a list"):
        new_rows(text, "text", Options())


def test_predict_reads_the_column_that_was_trained_on_and_keeps_a_frame_whole(bert, tmp_path, caplog):
    split = TEXTS[0].train
    frame = pd.DataFrame({"text": "w1", "body": split.inputs, "label": 2 * split.targets - 1}, index=range(100, 132))
    text_study(bert, llp.load_tasks(frame, text="body")).save_model(tmp_path / "saved")
    model = llp.load_model(tmp_path / "saved")
    table = model.predict(frame)
    pd.testing.assert_frame_equal(table[list(frame)], frame)
    assert list(table["confidence"]) == list(model.predict(list(split.inputs))["confidence"])
    assert set(pd.read_csv(io.StringIO(csv_text(table)))["prediction"]) <= {-1, 1}
    model.predict(frame.drop(columns="body"))
    assert "The input is 'text'" in caplog.text
    model.predict(frame[["label"]])
    assert "The input is 'label'" in caplog.text


def test_piped_predictions_are_utf8_in_any_locale(saved, tmp_path, monkeypatch):
    (tmp_path / "new.csv").write_text("text\nw1 café 猫\n", encoding="utf-8")
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(piped := io.BytesIO(), "ascii"))
    with pytest.raises(SystemExit, match="0"):
        main(["predict", str(saved), str(tmp_path / "new.csv"), "--task", "keywords 0"])
    assert "w1 café 猫," in piped.getvalue().decode("utf-8")


def test_a_file_of_one_column_keeps_its_blank_rows_and_its_punctuation(saved, tmp_path):
    (tmp_path / "new.csv").write_text('sep=,\nText,\n""\nw1; w2,\n\n"w3, ""w4"""\nw5|w6\n')
    table = llp.load_model(saved).predict(tmp_path / "new.csv", "keywords 0")
    assert list(table["Text"]) == ["", "w1; w2", "", 'w3, "w4"', "w5|w6"]
    assert list(table["prediction"].notna()) == [False, True, False, True, True]


def test_a_later_study_keeps_the_input_size_and_a_head_whose_name_it_takes(bert, tmp_path):
    text_study(bert, TEXTS[:1], max_length=6).save_model(folder := tmp_path / "saved")
    before = llp.load_model(folder).predict(TEXTS[0].test)
    renamed = replace(TEXTS[1], name="keywords 0", labels=("x", "y"))
    text_study(folder, [renamed], freeze=True).save_model(later := tmp_path / "later")
    pd.testing.assert_frame_equal(llp.load_model(later).predict(TEXTS[0].test, "keywords 0 (earlier)"), before)


@pytest.mark.parametrize("model", ["resnet18", "torchvision/resnet18"])
def test_a_saved_model_is_suggested_its_own_rate_or_that_of_the_net_that_it_came_from(model, tmp_path):
    image_study(IMAGES[:1], model, **RANDOM).save_model(tmp_path / "saved")
    own = suggest_settings(IMAGES, torch.device("cpu"), {"model": tmp_path / "saved"})
    assert (own["optimizer"].value, own["lr"].value) == ("sgd", 0.01)
    manifest = tmp_path / "saved/ll_pretrain.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 1}))
    first, later = (
        suggest_settings(IMAGES, torch.device("cpu"), {"model": name})["lr"] for name in (model, tmp_path / "saved")
    )
    assert later == first


@pytest.mark.parametrize(("settings", "warns"), [({}, True), ({"freeze": True}, False), ({"watch": TEXTS[:1]}, False)])
def test_old_heads_are_said_to_be_unchecked_only_if_they_are(settings, warns, bert, tmp_path, caplog):
    text_study(bert, TEXTS[:1]).save_model(tmp_path / "first")
    text_study(tmp_path / "first", TEXTS[1:2], **settings).save_model(tmp_path / "second")
    assert ("were not scored" in caplog.text) is warns
