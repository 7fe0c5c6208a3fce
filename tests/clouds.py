"""Tables of points in clouds, one for each label: data that a small net learns in a moment."""

import numpy as np
import pandas as pd

import ll_pretrain as llp

TICKETS = ["bill", "card", "loan"]
REVIEWS = ["good", "poor"]


def clouds(number, labels, seed=0, rows=60):
    """A table with a cloud for each label, which is in the same place for the same `number` and label."""
    centres = {label: np.random.default_rng([number, *label.encode()]).normal(0, 2, 8) for label in labels}
    said = np.resize(labels, rows * len(labels))
    points = np.random.default_rng(seed).normal([centres[label] for label in said])
    return pd.DataFrame(points, columns=list("abcdefgh")).assign(label=said)


def accuracy(model, task, rows):
    return (llp.load_model(model).predict(rows.drop(columns="label"), task)["prediction"] == rows["label"]).mean()
