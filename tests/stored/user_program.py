"""A user's program, which keeps to the manual. It prints the keys of its stages, with whichever version it imports."""

import json
import sys
from pathlib import Path

from IPython.core.interactiveshell import InteractiveShell
from torch import nn

import ll_pretrain as llp


class Halved(llp.ER):
    def loss(self, context, batch):
        return super().loss(context, batch) / 2


class Still(llp.Method):
    def adjust_gradients(self, context):
        context.model.zero_grad()


def own_net():
    return nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(12, 4))


if __name__ == "__main__":
    store, transformer, language_model, *files = sys.argv[1:]
    digits = llp.benchmark("split-digits").sequence(1)[:2]

    def keys(tasks, model, **settings):
        settings = {"seeds": 1, "epochs": 1, "lr": 0.01, "batch_size": 64, "precision": "fp32"} | settings
        return sorted(llp.run_study(tasks, model, store=store, **settings).stages["key"])

    cell = InteractiveShell.instance()
    cell.run_cell(Path(__file__).read_text().partition("if __name__")[0]).raise_error()
    found = {
        "a script's": keys(digits, own_net, image_size=8, method=[Halved(), Still()]),
        "a cell's": keys(
            digits, cell.user_ns["own_net"], image_size=8, method=[cell.user_ns["Halved"](), cell.user_ns["Still"]()]
        ),
        "a transformer": keys(llp.load_tasks(*files), transformer, max_length=16, init=["pretrained", "random"]),
        "a language model": keys(
            llp.load_texts(*files), language_model, max_length=16, method=["er", "kl(samples=2, length=4)"]
        ),
    }
    print(json.dumps({"package": llp.__file__, "keys": found}))
