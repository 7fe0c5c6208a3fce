"""The real clients, against a stand-in for the hub on this machine."""

import hashlib
import io
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import datasets
import huggingface_hub
import numpy as np
import pandas as pd
import pytest
from helpers import IMAGES, TEXTS, text_study
from huggingface_hub import constants
from PIL import Image

import ll_pretrain as llp
from ll_pretrain.data.benchmarks.corpora import MissingCorpus, open_corpus
from ll_pretrain.models.checkpoints import Checkpoint
from ll_pretrain.models.resolver import find_blueprint

COMMIT = "a" * 40


class Hub(BaseHTTPRequestHandler):
    """One repository, under any name."""

    def answer(self):
        path, files = unquote(urlsplit(self.path).path), self.server.files
        if self.server.failure:
            return *self.server.failure, b""
        if "/tree/" in path:
            listed = [{"type": "file", "path": name, "size": len(data), "oid": COMMIT} for name, data in files.items()]
            return 200, None, json.dumps(listed).encode()
        if path.startswith("/api/"):
            about = {"id": "a/b", "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
            return 200, None, json.dumps(about).encode()
        name = path.partition("/resolve/")[2].partition("/")[2]
        self.server.asked.add(name)
        return (200, None, files[name]) if name in files else (404, "EntryNotFound", b"")

    def do_HEAD(self):
        status, code, body = self.answer()
        self.send_response(status)
        headers = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(body).hexdigest(), "Content-Length": len(body)}
        for name, value in (headers | ({"X-Error-Code": code} if code else {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.files, server.failure, server.asked = {}, None, set()
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
    here = {"ENDPOINT": address, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_CACHE": str(tmp_path / "hub")}
    for name, value in (here | {"HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_IMPLICIT_TOKEN": True}).items():
        monkeypatch.setattr(constants, name, value)
    for name, value in {"HF_ENDPOINT": address, "HF_HUB_OFFLINE": False, "HF_DATASETS_CACHE": tmp_path}.items():
        monkeypatch.setattr(datasets.config, name, value)
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", address)
    http = huggingface_hub.utils._http
    monkeypatch.setattr(http, "time", SimpleNamespace(**vars(http.time) | {"sleep": lambda _: None}))  # between retries
    yield server
    server.shutdown()
    server.server_close()


def fail(hub, monkeypatch, failure):
    if failure == "offline":
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    elif failure == "unreachable":
        hub.shutdown()
        hub.server_close()
    else:
        hub.failure = failure


FAILURES = {
    "offline": "offline mode is on",
    "unreachable": "cannot be reached",
    (429, None): "limiting your requests",
    (503, None): r"is down \(HTTP 503",
    (401, "GatedRepo"): "gated",
    (403, "GatedRepo"): "gated",
    (403, None): r"refused \(HTTP 403",
}


@pytest.mark.parametrize("failure", FAILURES, ids=str)
def test_a_failure_of_the_hub_is_named_for_what_it_is(hub, monkeypatch, failure):
    fail(hub, monkeypatch, failure)
    attempts = [
        lambda: find_blueprint("an-owner/a-model", TEXTS[0]),
        lambda: find_blueprint("resnet18", IMAGES[0]).identity(pretrained=True),
        lambda: llp.load_tasks("an-owner/a-set"),
        lambda: open_corpus("subj"),
        lambda: open_corpus("svhn"),
    ]
    for attempt in attempts:
        with pytest.raises(llp.UserError, match=FAILURES[failure]) as caught:
            attempt()
        assert "Unknown model" not in str(caught.value)
    assert caught.type is MissingCorpus


@pytest.mark.parametrize("answer", [(401, "RepoNotFound"), (404, "RepoNotFound"), (404, "EntryNotFound")])
def test_a_model_that_the_hub_does_not_have_is_unknown(hub, answer):
    hub.failure = answer
    with pytest.raises(llp.UserError, match=r"Unknown model 'resnet81'.*hf auth login.*Did you mean 'resnet"):
        find_blueprint("resnet81", IMAGES[0])
    with pytest.raises(llp.UserError, match="image model 'resnet18' cannot read the text task"):
        find_blueprint("resnet18", TEXTS[0])


def test_a_model_in_shards_needs_no_hub_once_it_is_downloaded(hub, monkeypatch, bert):
    index = json.dumps({"weight_map": {"w": "one.safetensors"}}).encode()
    hub.files = {"model.safetensors.index.json": index, "one.safetensors": (bert / "model.safetensors").read_bytes()}
    weights = Checkpoint("a/b").weights()
    fail(hub, monkeypatch, "offline")
    assert Checkpoint("a/b").weights() == weights


def test_a_text_model_s_bare_id_needs_no_timm(hub, monkeypatch, bert):
    hub.files = {path.name: path.read_bytes() for path in bert.iterdir()}
    for name in ("timm", "ll_pretrain.models.images"):
        monkeypatch.setitem(sys.modules, name, None)  # importing them now fails
    assert text_study("bare-bert", TEXTS[:1]).scores["loss"].item() == text_study(bert, TEXTS[:1]).scores["loss"].item()


def test_svhn_s_extra_split_is_not_downloaded_and_the_rest_opens_offline(hub, monkeypatch):
    Image.fromarray(np.full((32, 32, 3), 7, np.uint8)).save(png := io.BytesIO(), "png")
    for split, rows in {"train": 3, "test": 2, "extra": 5}.items():
        frame = pd.DataFrame({"image": [{"bytes": png.getvalue(), "path": ""}] * rows, "label": range(rows)})
        hub.files[f"cropped_digits/{split}-00000-of-00001.parquet"] = frame.to_parquet()
        hub.files[f"full_numbers/{split}-00000-of-00001.parquet"] = b"other"
    online = open_corpus("svhn")
    assert hub.asked == {f"cropped_digits/{split}-00000-of-00001.parquet" for split in ("train", "test")}
    fail(hub, monkeypatch, "offline")
    for source in (online, open_corpus("svhn")):
        assert (list(source.train.targets), list(source.test.targets)) == ([0, 1, 2], [0, 1])
        assert (source.test.sample(None, seed=0).inputs == 7).all()
