"""A new kind of set is two small classes. It then has the terminal, the JSON, the page and limits by name."""

import json
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from helpers import DIALECTS

import ll_pretrain as llp
from ll_pretrain.data.user import sources
from ll_pretrain.data.user.text_rows import TextColumns
from ll_pretrain.deployed import diff
from ll_pretrain.deployed.comparison import Changes, Headline, Limit, Measure, Sets, SetScores, printed

LIMITS = {"words": Limit(lambda scores: (scores.measures["words"].after, ""), "{task} has {amount} words.")}


@dataclass
class Echoes(Changes):
    written: pd.DataFrame
    tables = ("written",)
    limits = LIMITS
    title = caption = "Does it echo?"

    @property
    def scores(self):
        echoed = Measure(*((self.written[when] == self.written["prompt"]).mean() for when in ("before", "after")))
        words = Measure(*(self.written[when].str.split().str.len().mean() for when in ("before", "after")))
        return [SetScores("echo", "accuracy", len(self.written), echoed, {"words": words})]

    def summary(self):
        return [f"Echoes:\n{printed(self.written)}"]

    def json_tables(self):
        return {"written": self.written}

    csv_tables = json_tables

    def headline(self):
        return Headline("It does not echo.", "Not even <b>once</b>.", "there are two prompts.")

    def show(self, page):
        page.say("## What it wrote")
        page.table(self.written)


class Prompts(Sets):
    objective = "next tokens"
    options = ("tokens",)
    limits: ClassVar = LIMITS

    def __init__(self, sources, tokens=1):
        self.identity = self.tokens = tokens

    @staticmethod
    def takes(source, **options):
        return isinstance(source, str) and source == "echo"

    def score(self, model):
        return [model.completion(json.dumps({"prompt": word}), self.tokens)[1] for word in ("w1", "w2")]

    def compare(self, before, after, gated):
        return Echoes(pd.DataFrame({"prompt": ["w1", "w2"], "before": before, "after": after}))


@pytest.fixture(autouse=True)
def with_prompts(monkeypatch):
    monkeypatch.setattr(diff, "KINDS", [Prompts, *diff.KINDS])


def test_it_is_compared_beside_texts_with_its_own_option_measure_and_limit(llama, tmp_path):
    with pytest.raises(llp.UserError, match="'echo' has more than 2 words") as error:
        llp.diff(llama, llama, ["echo", DIALECTS[0]], tokens=3, limits={"words": 2}, max_drop=1, out=tmp_path)
    found = error.value.changes
    assert list(found.tasks["metric"]) == ["accuracy", "loss"]
    np.testing.assert_equal(found.tasks["words_after"].to_numpy(), [3, np.nan])
    assert found.limits[["limit", "held"]].to_numpy().tolist() == [["words", False], ["max-drop", True]]
    assert len(found.written) == 2 and "Echoes:" in repr(found) and "perplexity" in repr(found)
    assert list(json.loads(found.to_json())) == [
        "tasks",
        "written",
        "examples",
        "completions",
        "answers",
        "limits",
        "notes",
    ]
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(words in page for words in ("It does not echo.", "&lt;b&gt;once", "What it wrote", "Each set of texts"))
    assert len(pd.read_csv(tmp_path / "written.csv")) == 2


def test_its_limit_is_refused_where_it_would_check_nothing(llama):
    with pytest.raises(llp.UserError, match="The limit 'words' is not for"):
        llp.diff(llama, llama, DIALECTS[0], limits={"words": 2})


def test_a_limit_that_no_set_has_the_measure_for_is_refused_and_never_passed(llama, monkeypatch):
    monkeypatch.setitem(LIMITS, "rhymes", Limit(lambda scores: (0, ""), "{task} rhymes.", needs="rhymes"))
    with pytest.raises(llp.UserError, match=r"The limit 'rhymes' .* would check nothing"):
        llp.diff(llama, llama, "echo", limits={"rhymes": 2, "words": 9})


def test_each_entry_of_the_json_has_its_own_measures(llama):
    echo, texts = json.loads(llp.diff(llama, llama, ["echo", DIALECTS[0]], tokens=3).to_json())["tasks"]
    assert echo["measures"] == {"words": {"before": 3, "after": 3, "change": None, "ci_low": None, "ci_high": None}}
    assert texts["measures"]["perplexity"]["after"] == pytest.approx(np.exp(texts["after"]))


def test_a_file_is_read_once_though_a_kind_looks_at_it_first(llama, tmp_path, monkeypatch):
    def looks(source, **options):
        return "echo" in sources.open_source(source, wanted=TextColumns().wanted)[0].records()[0]

    reads = []
    read_path = sources.read_path
    monkeypatch.setattr(sources, "read_path", lambda path, *rest: reads.append(path) or read_path(path, *rest))
    monkeypatch.setattr(Prompts, "takes", staticmethod(looks))
    file = tmp_path / "rows.jsonl"
    for count in (1, 2):  # and nothing is remembered from one call to the next
        file.write_text("".join(json.dumps({"text": f"w1 w2 w{k}"}) + "\n" for k in range(5 * count)))
        assert llp.diff(llama, llama, file).tasks["rows"].item() == 5 * count
        assert reads == [file] * count
