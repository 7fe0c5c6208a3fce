"""A table that is no study is measured a case at a time, and never twice."""

import time

import pandas as pd
import pytest
from helpers import IMAGES

import ll_pretrain as llp
from ll_pretrain.reports.catalogue import DRY_RUN, EXTEND, DryRun
from ll_pretrain.reports.report import Report
from ll_pretrain.testing.models import tiny_cnn


def stamped(seed, store, device):
    return pd.DataFrame({"code": ["007", "=1"], "twice": 2 * seed, "when": time.time_ns()})


def write(out, store, seeds, measure=stamped):
    report = Report("quickstart", "smoke", str(out), str(store))
    report.measure(lambda: llp.run_study(IMAGES[:1], tiny_cnn, seeds=1, image_size=8))
    report.measure_each("stamps", measure, [{"seed": seed} for seed in seeds], texts=["code"])
    report.finish()
    return report.attached("stamps", ["code"])


def test_an_extended_report_keeps_its_cases_and_measures_only_the_new(tmp_path, monkeypatch):
    first = write(tmp_path / "out", tmp_path / "store", [1])
    monkeypatch.setenv(EXTEND, str(tmp_path / "out"))
    both = write(tmp_path / "out", tmp_path / "empty store", [1, 2])
    assert both[["seed", "code", "twice"]].to_numpy().tolist() == [
        [1, "007", 2],
        [1, "=1", 2],
        [2, "007", 4],
        [2, "=1", 4],
    ]
    assert both.head(2).equals(first)
    assert len(list((tmp_path / "empty store" / "cases").iterdir())) == 1

    monkeypatch.setenv(DRY_RUN, "1")
    with pytest.raises(DryRun, match=r"1 of the cases of stamps\.csv"):
        write(tmp_path / "out", tmp_path / "store", [2, 3])


def test_the_store_answers_only_for_the_same_code_and_values(tmp_path):
    def scaled_by(factor):
        return lambda seed, store, device: pd.DataFrame({"value": [factor * seed], "when": time.time_ns()})

    first, again, other = (write(tmp_path / "out", tmp_path / "store", [3], scaled_by(factor)) for factor in (2, 2, 5))
    assert again.equals(first)
    assert (first["value"].item(), other["value"].item()) == (6, 15)
