import json
import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import h5py
import nbformat
import numpy as np
import pandas as pd
import pytest
import torch
from benchmarks.elmo import write_small_elmo
from helpers import TEXTS, stored, text_study

import ll_pretrain as llp
from ll_pretrain.models.modes import CPU
from ll_pretrain.models.words import elmo_files
from ll_pretrain.models.words.elmo import character_ids
from ll_pretrain.models.words.elmo_files import OFFICIAL, find_elmo, tiny_elmo
from ll_pretrain.papers import arora
from ll_pretrain.reports.catalogue import experiments
from ll_pretrain.store.stages import Store
from ll_pretrain.testing.tasks import toy_texts


@pytest.fixture
def reference():
    """AllenNLP's test model, with the outputs that it must give."""
    if not (folder := Path(os.environ["LL_PRETRAIN_DATA"], "elmo")).is_dir():
        pytest.skip("$LL_PRETRAIN_DATA has no elmo folder")
    return folder


@pytest.mark.corpora
def test_token_vectors_match_the_reference(reference):
    words = (reference / "vocab_test.txt").read_text(encoding="utf-8").strip().split("\n")
    ours = find_elmo(str(reference)).model().tokens(torch.from_numpy(character_ids(words)).long())
    with h5py.File(reference / "elmo_token_embeddings.hdf5") as file:
        np.testing.assert_allclose(ours.detach(), file["embedding"], atol=1e-5, rtol=0)


@pytest.mark.corpora
@torch.no_grad()
def test_sentences_match_the_reference(reference):
    model, states = find_elmo(str(reference / "lm_weights.hdf5")).model(), {}
    for number, batch in enumerate(zip(*json.loads((reference / "sentences.json").read_text()), strict=True)):
        texts = [character_ids(sentence.split()) for sentence in batch]
        carried = model.read(texts, CPU, states)
        assert torch.equal(model(texts, CPU), carried) == (number == 0)  # a study starts each sentence afresh
        for row, text in enumerate(texts):
            with h5py.File(reference / f"lm_embeddings_{row}.hdf5") as file:
                expected = np.concatenate(file[str(number)][...], axis=1)
            np.testing.assert_allclose(carried[row, : len(text), -1], expected, atol=1e-5, rtol=0)


@pytest.mark.corpora
@pytest.mark.parametrize("frozen", [True, False])
def test_a_study_trains_the_mix_and_elmo_only_if_it_is_not_frozen(reference, frozen):
    tensors = stored(text_study(llp.WordLSTM(embedding=f"elmo:{reference}", frozen=frozen), TEXTS[:2], method="er"), 2)
    original = find_elmo(str(reference)).model().state_dict()
    assert {torch.equal(tensors[f"encoder.embedder.model.{name}"], w) for name, w in original.items()} == {frozen}
    assert tensors["encoder.embedder.s"].any()


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A server on loopback in place of AllenNLP's, with the small model only."""
    name = OFFICIAL["small"]
    folder = tiny_elmo(tmp_path).rename(tmp_path / name)
    for file in list(folder.iterdir()):
        file.rename(folder / f"elmo_{name}_{file.name}")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(elmo_files, "ALLENNLP", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield folder
        server.shutdown()


def test_a_name_a_url_and_a_path_give_the_same_model(site):
    url = f"{elmo_files.ALLENNLP}/{site.name}/elmo_{site.name}_weights.hdf5"
    assert len({find_elmo(source).content for source in ("small", site.name, url, str(site))}) == 1
    assert text_study("cnn(embedding=elmo)", TEXTS[:1]).trained == 1


def test_a_failed_download_names_the_stand_in_and_nothing_falls_back(site):
    with pytest.raises(llp.UserError, match=r"could not be downloaded.*not ELMo.*-p embedding"):
        text_study("cnn(embedding=elmo:medium)")


def test_weights_that_do_not_fit_their_options_are_refused(tmp_path):
    options = tiny_elmo(tmp_path) / "options.json"
    options.write_text(options.read_text().replace('"projection_dim": 8', '"projection_dim": 1'))
    with pytest.raises(llp.UserError, match="has the shape"):
        find_elmo(str(options.parent)).model()


@pytest.mark.slow
def test_elmo_freeze_trains_both_arms_at_the_official_small_models_size(tmp_path, monkeypatch):
    """The notebook's own cells, with random weights in the official files' layout, and one step a task."""
    weights = write_small_elmo(tmp_path)
    model = find_elmo(str(weights.parent)).model()
    assert round(sum(w.numel() for w in model.parameters()) / 1e6, 1) == 13.6  # as AllenNLP lists it
    with h5py.File(weights) as file:
        in_file = {name: file[name][...] for name in model.file_weights()}
    start = {name: w.detach() for name, w in model.named_parameters()}
    assert len(in_file) == len(start)
    assert all(np.array_equal(w.detach(), in_file[name]) for name, w in model.file_weights().items())

    monkeypatch.setattr(arora, "toy_texts", partial(toy_texts, rows=4, held=2, words=2))
    monkeypatch.setattr(arora, "FEW_ORDERS", [(arora.TREC, arora.SUBJ)])
    cells = nbformat.read(experiments()["elmo-freeze"].path, as_version=4).cells
    parameters, *code = (cell.source for cell in cells if cell.cell_type == "code")
    given = {"scale": "smoke", "seeds": 1, "epochs": 1, "embedding": f"elmo:{weights.parent}", "out": tmp_path / "out"}
    exec(parameters, names := {})
    exec("\n".join(code), names := names | given)

    last = names["results"].select(embedding_lr=None).stages.query("stage == 2")
    assert len(last) == 4  # a CNN and an LSTM, each frozen and fine-tuned
    for name, key in zip(last["model"], last["key"], strict=True):
        tensors = Store().weights(key, Store().record(key).weights_digest)
        held = {torch.equal(tensors[f"model/encoder.embedder.model.{part}"], w) for part, w in start.items()}
        assert held == {"frozen" in name}, name
        assert tensors["model/encoder.embedder.s"].any()
    assert np.isfinite(pd.read_csv(tmp_path / "out" / "scores.csv")["loss"]).all()
    assert pd.read_csv(tmp_path / "out" / "claims.csv")["topic"].eq("frozen").sum() == 2
