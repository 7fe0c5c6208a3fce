from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import IMAGES, TEXTS, identical, stored, text_study
from hypothesis import given
from hypothesis import strategies as st

import ll_pretrain as llp
from ll_pretrain.metrics.lifelong import STATE_OF_THE_ART, normalised_score, task_forgetting
from ll_pretrain.models.modes import CPU
from ll_pretrain.models.words import embedding as embeddings
from ll_pretrain.models.words.elmo_files import tiny_elmo
from ll_pretrain.models.words.embedding import TransformerLayers
from ll_pretrain.papers.f_seq import f_seq_by_seed, forgetting_by_task
from ll_pretrain.studies.plan import Study
from ll_pretrain.testing.tasks import toy_texts
from ll_pretrain.training.loop import draw_batches

SENTENCES = np.array(["w1 w2 w3 w4 w5", "", "w7", " ".join(f"w{k}" for k in range(40)), "w4 w5"], dtype=object)


def built(net, init="random"):
    blueprint = net.for_tasks(TEXTS)
    return blueprint.build(init, 1, 128).eval(), blueprint.prepare(SENTENCES, 128)


def together_and_alone(net):
    encoder, texts = built(net)
    return encoder([texts], CPU), torch.cat([encoder([texts[k : k + 1]], CPU) for k in range(len(texts))])


@pytest.mark.parametrize(
    "net",
    [
        llp.WordCNN(),
        llp.WordCNN(pooling="average", layers=2, kernels=(2, 4)),
        *(
            llp.WordLSTM(pooling=p, layers=2, bidirectional=b)
            for p in ("last", "max", "average")
            for b in (False, True)
        ),
    ],
    ids=lambda net: net.name,
)
def test_features_do_not_depend_on_the_batch(net):
    torch.testing.assert_close(*together_and_alone(net))


@pytest.mark.parametrize("frozen", [False, True])
def test_nor_do_they_over_elmo_or_bert(tmp_path, bert, frozen):
    for embedding in (f"elmo:{tiny_elmo(tmp_path)}", bert):
        torch.testing.assert_close(
            *together_and_alone(llp.WordCNN(embedding=embedding, frozen=frozen)), atol=1e-5, rtol=1e-4
        )


def test_the_authors_unmasked_average_does_depend_on_it():
    together, alone = together_and_alone(llp.WordCNN(pooling="average", masked=False))
    assert [torch.allclose(a, b, atol=1e-6) for a, b in zip(together, alone, strict=True)] == [False] * 3 + [
        True,
        False,
    ]


@pytest.mark.parametrize(("pooling", "reduce"), [("max", torch.amax), ("average", torch.mean)])
def test_the_cnn_pools_its_filters_over_each_pair_of_words(pooling, reduce):
    encoder, texts = built(llp.WordCNN(pooling=pooling))
    x, (W, b) = encoder.embedder.table.weight[texts[0]], encoder.stacks[0][0].parameters()
    windows = torch.stack([(W[..., 0] @ x[t] + W[..., 1] @ x[t + 1] + b).relu() for t in range(4)])
    torch.testing.assert_close(encoder([texts], CPU)[0], reduce(windows, 0))


@pytest.mark.parametrize("directions", [1, 2])
def test_the_lstm_s_last_is_torch_s_final_state(directions):
    encoder, texts = built(llp.WordLSTM(layers=2, bidirectional=directions == 2))
    _, (h, _) = encoder.lstm(encoder.embedder.table.weight[texts[0]])
    torch.testing.assert_close(encoder([texts], CPU)[0], h[-directions:].flatten())


@pytest.mark.parametrize("model", ["cnn", "lstm(pooling=max, dropout=0.1)"])
@pytest.mark.parametrize("method", ["finetune", "ewc", "er"])
def test_word_models_learn_under_every_method(model, method):
    summary = text_study(model, [toy_texts(k, rows=160) for k in range(2)], method=method, epochs=3, lr=0.01).summary()
    assert (summary["init"].item(), summary["learning_accuracy"].item() > 0.8) == ("random", True)


def test_the_vocabulary_is_in_the_key_but_the_order_of_tasks_is_not():
    def key(tasks):
        return Study(tasks, "cnn", orders=[[TEXTS[0].name]], seeds=1).runs[0].last.key

    assert key(TEXTS) == key(TEXTS[::-1]) != key(TEXTS[:2])


def test_colliding_ids_give_each_task_s_commonest_word_the_first_row():
    def commonest(task):
        words, counts = np.unique(
            " ".join(t for s in task.splits.values() for t in s.inputs).split(), return_counts=True
        )
        return np.array([words[counts.argmax()]], dtype=object)

    for colliding, distinct in [(True, 1), (False, 4)]:
        blueprint = llp.WordCNN(colliding_ids=colliding).for_tasks(TEXTS)
        assert len({blueprint.for_task(task).prepare(commonest(task), 9)[0].item() for task in TEXTS}) == distinct


@pytest.mark.parametrize("header", ["", "3 2\n"], ids=["glove", "word2vec"])
def test_vectors_come_from_the_file_and_stay_if_frozen(tmp_path, header):
    (file := tmp_path / "vectors.txt").write_text(f"{header}w1 0.5 -1 \n. . . 9 9\nw2 2 3e-1\n")
    encoder, texts = built(llp.WordCNN(embedding=file), "pretrained")
    assert encoder.embedder.table.weight[texts[0][:2]].flatten().tolist() == pytest.approx([0.5, -1, 2, 0.3])
    for frozen in (True, False):
        results = text_study(llp.WordCNN(embedding=file, frozen=frozen))
        assert torch.equal(*(stored(results, k)["encoder.embedder.table.weight"] for k in (1, 3))) == frozen
    file.write_text("w1 0.5 -1\nw2 2\n")
    with pytest.raises(llp.UserError, match="line 2: expected a word and 2 numbers"):
        text_study(llp.WordCNN(embedding=file))


def test_a_frozen_embedder_runs_once_in_eval_mode_within_its_budget(bert, tmp_path, monkeypatch):
    forward, modes = TransformerLayers.forward, []
    monkeypatch.setattr(TransformerLayers, "forward", lambda self, *a: modes.append(self.training) or forward(self, *a))
    monkeypatch.setattr(embeddings, "CACHE", embeddings.LayerCache())
    nets = [llp.WordCNN(embedding=bert, frozen=True), llp.WordLSTM(embedding=bert, frozen=True)]
    cached = text_study(nets, TEXTS[:2], orders="all", seeds=2, epochs=2)
    assert modes == [False] * 2 * 3  # tasks x splits

    monkeypatch.setattr(embeddings, "CACHE", embeddings.LayerCache())
    monkeypatch.setenv("LL_PRETRAIN_CACHE_GB", "0")
    uncached = text_study(nets, TEXTS[:2], orders="all", seeds=1, epochs=2, store=tmp_path / "b")
    assert embeddings.CACHE.size == 0
    assert list(uncached.scores["loss"]) == pytest.approx(list(cached.select(seed=1).scores["loss"]), abs=1e-3)


def test_the_embedder_alone_learns_at_its_own_rate(bert):
    def parts(results, stage):
        tensors = stored(results, stage)
        inside = {name: w for name, w in tensors.items() if ".embedder.model." in name and w.any()}
        return {name: w for name, w in inside.items() if w.ndim == 2}, {"s": tensors["encoder.embedder.s"]}

    held = text_study(llp.WordCNN(embedding=bert), TEXTS[:2], embedding_lr=1e-12)
    usual = text_study(llp.WordCNN(embedding=bert), TEXTS[:2])
    first, first_mix = parts(held, 1)
    last, last_mix = parts(held, 2)
    torch.testing.assert_close(first, last, atol=1e-9, rtol=0)
    assert not identical(first_mix, last_mix)
    assert not identical(parts(usual, 1)[0], parts(usual, 2)[0])


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("cnn(pooling=last)", {}, "Unknown pooling"),
        ("lstm(kernels=3)", {}, "Unknown setting of lstm"),
        ("cnn(width=0)", {}, "width must be"),
        ("cnn(embedding=absent.txt)", {}, "no file"),
        ("cnn(embedding=elmo:tiny)", {}, "Unknown ELMo model"),
        ("cnn", {"init": "pretrained"}, "nothing pre-trained"),
        ("cnn(frozen=True)", {"embedding_lr": 1e-4}, "embedding_lr is for"),
        ("cnn", {"tasks": [TEXTS[0], IMAGES[0]]}, "cannot read the image task"),
    ],
)
def test_bad_word_models_are_refused(model, settings, message):
    with pytest.raises(llp.UserError, match=message):
        text_study(model, **settings)


def test_bucketed_batches_hold_every_row_once_and_little_padding():
    lengths = np.random.default_rng(0).integers(3, 60, 2000)
    batches = draw_batches(2000, 64, 1, lengths)
    assert sorted(np.concatenate(batches)) == list(range(2000))
    assert sum(lengths[batch].max() * len(batch) for batch in batches) < 1.15 * lengths.sum()
    assert sorted(batches, key=lambda batch: lengths[batch].mean())[0] is not batches[0]


def test_hand_worked_normalised_forgetting():
    assert normalised_score(0.91, 0.188, STATE_OF_THE_ART["trec"]) == pytest.approx(0.722 / 0.7927)
    assert task_forgetting([0.9, 0.4, 0], [0.7, 0.3, -0.1], [0.5, 0.5, 0], [1, 1, 0.5]) == pytest.approx([0.5, 1, 0.2])


@given(st.floats(0.51, 1), st.floats(0, 1), st.floats(0.6, 1))
def test_the_state_of_the_art_cancels(learned, final, best):
    assert task_forgetting(learned, final, 0.5, best) == pytest.approx((learned - final) / (learned - 0.5), abs=1e-9)


def test_f_seq_of_a_study_and_its_flag():
    noise = replace(TEXTS[1], test=replace(TEXTS[1].test, targets=np.arange(16) // 2 % 2))  # cannot be learned
    results = text_study("cnn", [TEXTS[0], noise, TEXTS[2]], epochs=12, lr=0.01)
    (S,) = results.matrices().values()
    expected = sum((S[i, i] - S[-1, i]) / (abs(S[i, i] - 0.5) or 0.5) for i in range(3))
    assert f_seq_by_seed(results)["F_seq"].item() == pytest.approx(expected)
    assert list(forgetting_by_task(results)["barely_learned"]) == [False, True, False]
