"""Clocks, peak memory and tables."""

import multiprocessing
import re
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd

DISTILBERT, BERT_TINY = "distilbert/distilbert-base-uncased", "google/bert_uncased_L-2_H-128_A-2"


def _peak_gigabytes():
    if (status := Path("/proc/self/status")).exists():  # Linux's getrusage would count the parent's peak too
        return int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) * 1024 / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def _measured(work, *arguments):
    started = time.perf_counter()
    found = work(*arguments) or {}
    return {"seconds": time.perf_counter() - started, "peak GB": _peak_gigabytes()} | found


def in_fresh_process(work, *arguments):
    """The seconds and peak memory of `work`, with any figures that it returns."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measured, work, *arguments).result()


def show(title, rows):
    table = pd.DataFrame(rows).to_string(index=False, float_format="{:.2f}".format, na_rep="")
    print(f"\n{title}\n{table}", flush=True)
