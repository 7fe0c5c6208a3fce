"""Time and peak memory of reading a user's data, at two sizes. Each reading has a process of its own."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.measuring import in_fresh_process, show


def texts(rows, words):
    rng = np.random.default_rng(0)
    phrases = np.array([" ".join(f"w{n}" for n in rng.integers(9999, size=words)) for _ in range(5000)], dtype=object)
    return phrases[rng.integers(5000, size=rows)] + np.arange(rows).astype(str).astype(object)


def load(path):
    import ll_pretrain as llp

    llp.load_tasks(path)


def load_yahoo(folder):
    import ll_pretrain as llp

    os.environ["LL_PRETRAIN_DATA"] = str(folder)
    llp.benchmark("split-yahooqa", exact=True).sequence(1)


def cases(folder):
    for rows in (100_000, 1_000_000):
        frame = pd.DataFrame({"text": texts(rows, 30), "label": np.arange(rows) % 10})
        frame.to_csv(folder / "a.csv", index=False)
        frame.to_json(folder / "a.jsonl", orient="records", lines=True)
        frame.to_parquet(folder / "a.parquet")
        yield from ((f"{kind}, {rows:,} rows", load, folder / f"a.{kind}") for kind in ("csv", "jsonl", "parquet"))
    smooth = Image.fromarray(np.random.default_rng(0).integers(256, size=(24, 32, 3), dtype=np.uint8)).resize(
        (640, 480)
    )
    for count in (1000, 10_000):
        for k in range(count):
            (folder / "images" / str(k % 10)).mkdir(parents=True, exist_ok=True)
            smooth.paste((k % 256, k // 256, 0), (0, 0, 64, 64))
            smooth.save(folder / "images" / str(k % 10) / f"{k}.jpg")
        yield f"{count:,} JPEGs of 640 x 480", load, folder / "images"
    (folder / "yahoo").mkdir()
    for split, rows in [("train", 1_400_000), ("test", 60_000)]:
        fields = {
            "question_title": texts(rows, 10),
            "question_content": texts(rows, 25),
            "best_answer": texts(rows, 55),
        }
        pd.DataFrame(fields | {"topic": np.arange(rows) % 10}).to_parquet(folder / "yahoo" / f"{split}.parquet")
    yield "split-yahooqa, 1,460,000 made-up rows", load_yahoo, folder


def loading():
    with tempfile.TemporaryDirectory() as folder:
        rows = [{"source": name} | in_fresh_process(work, path) for name, work, path in cases(Path(folder))]
    show("Loading, imports included", rows)
