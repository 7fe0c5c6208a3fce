"""An export gives our answers in its own library, with none of our code."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import IMAGES, TEXTS, image_study, text_study
from leaks import leaks
from PIL import ExifTags, Image
from shared_kernel import command_here
from transformers import ResNetConfig, ResNetModel, pipeline

import ll_pretrain as llp
from ll_pretrain.testing.models import tiny_transformer, tiny_vit
from ll_pretrain.testing.tasks import own_labels, toy_vectors

TASKS = [own_labels(task) for task in TEXTS[:2]]
TEXT = [*TEXTS[1].test.inputs, " ".join(TEXTS[1].test.inputs)]


def same(answers, table):
    assert [row["label"] for row in answers] == list(table["prediction"])
    assert [row["score"] for row in answers] == pytest.approx(list(table["confidence"]), abs=1e-3)


def called(call, **inputs):
    """The answers that the printed Python gives."""
    exec(call, inputs)
    return inputs["answers"]


def form_in_readme(folder):
    (form,) = re.findall(r"export FOLDER --to (\w+)", (folder / "README.md").read_text())
    return form


def photographs(folder):
    """Wide, larger than any that were trained on, partly transparent, and one of them lying on its side."""
    pixels = np.random.default_rng(0).integers(256, size=(4, 3, 5, 4), dtype=np.uint8)
    for k, image in enumerate(map(Image.fromarray, pixels)):
        (exif := Image.Exif())[ExifTags.Base.Orientation] = 6 if k else 1
        image.resize((90, 40), Image.Resampling.NEAREST).save(folder / f"{k}.png", exif=exif)
    return sorted(folder.glob("*.png"))


@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta", "xlm-roberta", "mpnet"])
def test_the_stock_pipeline_gives_our_answers_at_our_length(family, tmp_path):
    text_study(tiny_transformer(tmp_path, family), TASKS, max_length=7).save_model(tmp_path / "saved")
    assert form_in_readme(tmp_path / "saved") == "transformers"
    call = llp.export(tmp_path / "saved", tmp_path / "out", task="keywords 1")
    ours = llp.load_model(tmp_path / "saved").predict(TEXT, "keywords 1")
    same(called(call, texts=TEXT), ours)
    bare = pipeline("text-classification", str(tmp_path / "out"))(TEXT, truncation=True)
    assert [row["label"] for row in bare] == list(ours["prediction"])


def test_the_call_takes_long_texts_and_predict_counts_the_texts_that_are_cut(bert, tmp_path, monkeypatch, caplog):
    config = json.loads((start := shutil.copytree(bert, tmp_path / "start")).joinpath("config.json").read_text())
    (start / "config.json").write_text(json.dumps(config | {"problem_type": "multi_label_classification"}))
    text_study(start, TASKS[:1]).save_model(tmp_path / "saved")
    monkeypatch.chdir(tmp_path)
    printed = command_here("export", "saved", "--to", "transformers", "--out", "out").stdout
    call = printed[printed.index("from transformers") :].strip()
    assert call.replace("'out", "'FOLDER") in (tmp_path / "out/README.md").read_text()
    texts = ["w1", "w1 " * 200 + "w2 " * 200, "w1 " * 400 + "w2 " * 400]
    same(called(call, texts=texts), llp.load_model("saved").predict(texts))
    assert "1 of the 3 texts of 'the input' are cut: only their first 512 tokens" in caplog.text


@pytest.mark.parametrize(("form", "settings"), [("transformers", {}), ("onnx", {"pooling": "mean", "prefix": "w2 "})])
def test_the_call_for_long_pairs_gives_our_answers(form, settings, bert, tmp_path):
    splits = {n: replace(s, inputs=np.stack([s.inputs, s.inputs[::-1]], 1)) for n, s in TASKS[0].splits.items()}
    text_study(bert, [replace(TASKS[0], **splits)], max_length=12, **settings).save_model(tmp_path / "saved")
    assert form_in_readme(tmp_path / "saved") == form
    pairs = [("w1", "w2"), *zip(TEXT, TEXT[::-1], strict=True)]
    call = llp.export(tmp_path / "saved", tmp_path / "out", to=form)
    same(called(call, pairs=pairs), llp.load_model(tmp_path / "saved").predict(pairs))


def test_on_the_saved_folder_itself_it_says_to_export(bert, tmp_path):
    text_study(bert, TASKS).save_model(tmp_path / "saved")
    assert "ll-pretrain export" in pipeline("text-classification", str(tmp_path / "saved"))("w1")[0]["label"]


def tiny_resnet(parent):
    config = ResNetConfig(embedding_size=8, hidden_sizes=[8, 8], depths=[1, 1])
    ResNetModel(config).save_pretrained(parent / "resnet")
    shutil.copy(tiny_vit(parent) / "preprocessor_config.json", parent / "resnet")
    return parent / "resnet"


@pytest.mark.parametrize("family", ["vit", "dinov2", "resnet", "resnet10t"])
def test_so_does_the_pipeline_for_images(family, tmp_path):
    if family == "resnet10t":
        model = {"model": family, "init": "random", "image_size": 16}
    else:
        model = {"model": tiny_resnet(tmp_path) if family == "resnet" else tiny_vit(tmp_path, family)}
    image_study(IMAGES[:1], **model, lr=0.01).save_model(tmp_path / "saved")
    assert form_in_readme(tmp_path / "saved") == "transformers"
    call, files = llp.export(tmp_path / "saved", tmp_path / "out"), photographs(tmp_path)
    assert leaks(tmp_path / "saved", tmp_path) + leaks(tmp_path / "out", tmp_path) == []
    same(called(call, files=files), llp.load_model(tmp_path / "saved").predict(files))


@pytest.mark.parametrize(
    ("settings", "why"),
    [({"pooling": "mean"}, "mean of the tokens"), ({"method": "ranpac(features=9)"}, "random features")],
)
def test_a_head_that_no_pipeline_has_is_refused_with_its_reason(settings, why, bert, tmp_path):
    text_study(bert, TASKS[:1], **settings).save_model(tmp_path / "saved")
    assert form_in_readme(tmp_path / "saved") == "onnx"
    with pytest.raises(llp.UserError, match=f"{why}.*--to onnx"):
        llp.export(tmp_path / "saved", tmp_path / "out")
    with pytest.raises(llp.UserError, match="left alone"):
        llp.export(tmp_path / "saved", tmp_path / "saved", to="onnx")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("kind", ["texts", "files", "vectors"])
def test_onnxruntime_gives_our_answers(kind, bert, tmp_path):
    if kind == "texts":
        settings = {"method": "ranpac(features=20)", "pooling": "mean", "prefix": "w2 ", "max_length": 8}
        results, inputs = text_study(bert, TASKS, heads="growing", **settings), TEXT
    elif kind == "files":
        results, inputs = image_study(IMAGES[:1], tiny_vit(tmp_path), lr=0.01, image_size=16), photographs(tmp_path)
    else:
        results, inputs = llp.run_study(toy_vectors(0), "mlp(width=8)", seeds=1), toy_vectors(0).test.inputs
    results.save_model(tmp_path / "saved")
    assert form_in_readme(tmp_path / "saved") == "onnx"
    call = llp.export(tmp_path / "saved", tmp_path / "out", to="onnx")
    same(called(call, **{kind: inputs}), llp.load_model(tmp_path / "saved").predict(inputs))
    assert leaks(tmp_path / "saved", tmp_path) + leaks(tmp_path / "out", tmp_path) == []
