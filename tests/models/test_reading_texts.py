"""A user's texts are read whole, and a sentence encoder in its own way."""

import json
from dataclasses import replace

import numpy as np
import pytest
from helpers import TEXTS, text_study
from transformers import AutoTokenizer

import ll_pretrain as llp
from ll_pretrain.models.checkpoints import Checkpoint, DownloadFailed
from ll_pretrain.models.resolver import find_blueprint
from ll_pretrain.studies.plan import Study
from ll_pretrain.testing.models import tiny_transformer
from ll_pretrain.testing.tasks import toy_texts

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def greeted(task, words):
    """The task, with so many words of greeting before each text."""
    splits = {name: replace(split, inputs="hello " * words + split.inputs) for name, split in task.splits.items()}
    return replace(task, name=f"{task.name}, greeted", **splits)


def recipe_of(*arguments, **settings):
    return Study(*arguments, seeds=1, **settings).runs[0].arm.recipe


def test_what_follows_a_long_greeting_is_learned(caplog):
    task, net = greeted(TEXTS[0], 150), llp.WordCNN(width=16, embedding=16)
    assert text_study(net, task, epochs=12, lr=0.02).scores["score"].item() > 0.9
    assert not caplog.messages
    cut = text_study(net, task, epochs=12, lr=0.02, max_length=128)
    assert cut.scores["score"].item() == 0.5
    assert caplog.messages == list(cut.notes) and cut.notes[0].startswith("64 of the 64 texts")


@pytest.mark.parametrize(("family", "limit"), [("bert", 512), ("roberta", 510), ("distilbert", 512)])
def test_a_transformer_reads_up_to_its_limit_and_counts_the_rest(family, limit, tmp_path):
    folder, task = tiny_transformer(tmp_path, family), toy_texts(0, words=700)
    texts = [text for split in task.splits.values() for text in split.inputs]
    over = sum(len(ids) > limit for ids in AutoTokenizer.from_pretrained(folder)(texts)["input_ids"])
    study = Study(task, folder, seeds=1)
    assert (study.runs[0].arm.recipe.max_length, study.runs[0].arm.recipe.accumulation) == (limit, 4)
    assert 0 < over < 64
    assert study.notes == [f"{over} of the 64 texts of 'keywords 0' are cut: only their first {limit} tokens are read."]


def test_long_texts_in_pieces_train_as_a_whole_batch_does():
    task, net = greeted(TEXTS[0], 300), llp.WordCNN(width=4, embedding=4)
    pieces, whole = text_study(net, task), text_study(net, task, accumulation=1)
    assert (pieces.runs["accumulation"].item(), whole.runs["accumulation"].item()) == (3, 1)
    assert pieces.scores["loss"].item() == pytest.approx(whole.scores["loss"].item(), rel=1e-4)


def test_short_texts_keep_their_stages_and_the_model_still_reads_long_ones(bert):
    long = greeted(TEXTS[0], 150)
    stated = text_study(bert, TEXTS[:1], max_length=128, watch=[long])
    default = text_study(bert, TEXTS[:1], watch=[long])
    whole = text_study(bert, TEXTS[:1], max_length=512, watch=[long])
    assert default.trained == 0
    assert default.watched["loss"].item() == whole.watched["loss"].item() != stated.watched["loss"].item()


def test_a_built_in_benchmark_is_cut_as_in_the_paper(bert):
    theirs = replace(llp.benchmark("split-digits"), sequence=lambda _: [greeted(TEXTS[0], 150)])
    assert recipe_of(theirs, bert).max_length == 128


def test_very_long_texts_are_scored_in_smaller_batches(bert):
    encoder = find_blueprint(bert, TEXTS[0]).build("pretrained", 0, 512)
    inputs = np.fromiter((np.zeros((2, length)) for length in [2048] * 8 + [512] * 8), dtype=object)
    batches = encoder.evaluation_batches(inputs, 2)
    assert list(map(len, batches)) == [8, 2, 2, 2, 2] and sorted(np.concatenate(batches)) == list(range(16))


@pytest.fixture
def sentence_encoder(tmp_path):
    (tiny_transformer(tmp_path) / "1_Pooling").mkdir()
    (tmp_path / "tiny-bert/1_Pooling/config.json").write_text('{"pooling_mode_mean_tokens": true}')
    return tmp_path / "tiny-bert"


def test_a_sentence_encoder_is_read_in_its_own_way(sentence_encoder, bert):
    prompts = json.dumps({"prompts": {"Classification": "w1 "}})
    (sentence_encoder / "config_sentence_transformers.json").write_text(prompts)
    own = text_study(sentence_encoder, TEXTS[:1])
    stated = text_study(bert, TEXTS[:1], pooling="mean", prefix="w1 ")
    assert own.scores["loss"].item() == stated.scores["loss"].item() and "pooling='mean'" in own.notes[0]
    first = recipe_of(TEXTS[0], sentence_encoder, pooling="first")
    assert (first.pooling, first.prefix) == ("first", "w1 ")
    assert [run.arm.recipe.pooling for run in Study(TEXTS[0], [sentence_encoder, "cnn"], seeds=1).runs] == [
        "mean",
        "first",
    ]


def test_a_pooling_that_we_lack_is_not_guessed(sentence_encoder):
    (sentence_encoder / "1_Pooling/config.json").write_text('{"pooling_mode_max_tokens": true}')
    with pytest.raises(llp.UserError, match=r"pools by 'max_tokens'.*pooling='mean'"):
        recipe_of(TEXTS[0], sentence_encoder)
    assert recipe_of(TEXTS[0], sentence_encoder, pooling="mean").pooling == "mean"


def test_without_the_hub_only_a_likely_sentence_encoder_needs_its_pooling_named(tmp_path, monkeypatch):
    def find(self, name, usual=Checkpoint.find):
        if name.startswith("1_Pooling"):
            raise DownloadFailed("The hub cannot be reached.")
        return usual(self, name)

    monkeypatch.setattr(Checkpoint, "find", find)
    config = json.loads(((folder := tiny_transformer(tmp_path)) / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"architectures": ["BertForMaskedLM"]}))
    assert recipe_of(TEXTS[0], folder).pooling == "first"
    (folder / "config.json").write_text(json.dumps(config | {"architectures": ["BertModel"]}))
    with pytest.raises(llp.UserError, match="could not be asked for the pooling"):
        recipe_of(TEXTS[0], folder)
    assert recipe_of(TEXTS[0], folder, pooling="mean").pooling == "mean"


@pytest.mark.download(MINILM)
def test_minilm_is_read_in_its_own_way():
    assert recipe_of(TEXTS[0], MINILM).pooling == "own"
