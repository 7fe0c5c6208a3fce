"""Each of the four models of Mehta et al.'s Table 2 loads and trains."""

import tempfile

import ll_pretrain as llp
from benchmarks.measuring import in_fresh_process, show
from ll_pretrain.models.checkpoints import Checkpoint, DownloadFailed
from ll_pretrain.papers.published import TABLE_2


def _train(model, init):
    tasks = llp.benchmark("trec", train_size=32, validation_size=0, test_size=32)
    with tempfile.TemporaryDirectory() as store:
        results = llp.run_study(tasks, model, init=init, seeds=1, batch_size=16, store=store)
    return {"loss": results.scores["loss"].item(), "distance": results.stages["distance"].item()}


def models():
    rows = []
    for model in TABLE_2["5-dataset-nlp"]:
        try:
            init = "pretrained" if Checkpoint(model).find("model.safetensors") else "random"
        except DownloadFailed:
            init = "random"
        rows.append({"model": model, "init": init} | in_fresh_process(_train, model, init))
    show("Two steps of each model; the init is random where its weights cannot be downloaded", rows)
