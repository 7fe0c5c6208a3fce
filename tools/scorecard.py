"""Write outputs/README.md from the published reports' claims.csv files."""

import re
from collections import Counter
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ll_pretrain.papers.mehta.published import PUBLISHED_RUNS
from ll_pretrain.papers.mehta.remedies import IN_WORDS
from ll_pretrain.papers.mehta.reproduction import MEASURES, STARTS, agreement
from ll_pretrain.papers.mehta.setting import method_name
from ll_pretrain.papers.topics import ARORA, MEHTA, TOPICS
from ll_pretrain.reports.claims import FULL, LEVELS, REDUCED, STAND_IN, Claim
from ll_pretrain.reports.markdown import escape, markdown_table
from ll_pretrain.results.overview import mean_and_deviation
from ll_pretrain.results.spreadsheets import read_csv

OUTPUTS = Path(__file__).resolve().parent.parent / "outputs"

# Our own tests that a reader of the papers would not expect: a topic, the report, and the words that end one claim.
BEYOND = [
    ("The checkpoint", "pretraining-vision", "timm's checkpoint forgets less than the paper's"),
    ("Shuffled weights", "pretraining-text", "open, a pre-trained start forgets less than a shuffled one (knowledge)"),
    ("Flat minima as a remedy", "remedies", "On 5-dataset-open, SAM forgets less than fine-tuning"),
    ("Pooling in an LSTM", "pooling", "In an LSTM, max-pooling forgets less than average, by F_Seq"),
    ("Dropout", "regularisation", "The CNN forgets less with dropout of 0.5, by raw forgetting"),
    ("Arora et al.'s CoLA score", "cola", "reports a higher score than ours"),
]

BENCHMARKS = {
    "On split-cifar50": "On photographs",
    "On split-dbpedia": "On similar texts",
    "On 5-dataset-open": "On diverse texts",
}

OPENING = "# Scorecard\n\nWe reran two studies of how a model forgets old tasks as it learns new ones.\n"
KEY = """## How to read it

A verdict comes from the 95% interval over seeds, in brackets. *Unclear* means that it allows either answer. A row
counts all its *tests* (benchmarks, models or settings) and mostly shows the first clear one, so it can differ from its
report's opening. Points are percentage points.

Evidence *at reduced size* has the paper's model and corpus, with less data or training; *on a stand-in*, it has another
model or corpus. Neither settles a claim at the paper's own setting. *Shuffled* weights are pre-trained ones in a random
order. *Statistics* are those of a ResNet's BatchNorm layers, which move with the weights or, as in the paper, are held.
Arora et al.'s claims are judged by their measure of forgetting,
[*F_Seq*](../docs/word-models.md#arora-et-als-metrics). EWC and SAM are [remedies](remedies/README.md).
`make scorecard` computes this page.
"""


def plainly(text: str) -> str:
    for name, words in BENCHMARKS.items():
        text = text.replace(name, words)
    return escape(text)


class Test(NamedTuple):
    report: str
    claim: Claim

    def link(self, words: str) -> str:
        return f"[{words}]({self.report}/README.md)"

    @property
    def effect(self) -> str:
        """The finding, after the words of its claim that say where it was found."""
        where = re.match(r"(On|In|Under) [^,]+|The (CNN|LSTM)|BERT-tiny", self.claim.claim)
        found = self.claim.finding.replace("95% interval ", "")
        detail = re.search(r"(?<=, )task \d|(?<= at )ε = [\d.]+|statistics \w+$", self.claim.claim)  # which test
        place = where and re.sub("^The ", "In the ", where[0]).replace("BERT", "In BERT") + (
            f" ({detail[0]})" if detail else ""
        )
        return plainly(f"{place}, {found}" if place else found[0].upper() + found[1:])


@cache
def published() -> list[Test]:
    texts = [field.name for field in fields(Claim) if field.type is str]
    tables = {path.parent.name: read_csv(path, texts) for path in sorted(OUTPUTS.glob("*/claims.csv"))}
    return [Test(name, Claim(**row)) for name, table in tables.items() for row in table.to_dict("records")]


def best_evidence(tests: list[Test], topic: str) -> list[Test]:
    """The tests of a topic at the best level that has a verdict."""
    found = [test for test in tests if test.claim.topic == topic and test.claim.verdict != "untested"]
    best = min((LEVELS.index(test.claim.level) for test in found), default=0)
    return [test for test in found if test.claim.level == LEVELS[best]]


def overall(tests: list[Test]) -> str:
    answers = Counter(test.claim.answer for test in tests)
    if len(answers) <= 1:
        return next(iter(answers), "Untested")
    counts = [f"{answer.lower()} in {answers[answer]}" for answer in ("Yes", "No", "Unclear") if answers[answer]]
    return ", ".join([f"{counts[0].capitalize()} of {len(tests)} tests", *counts[1:]])


def leading(tests: list[Test]) -> Test:
    return next((test for test in tests if test.claim.answer != "Unclear"), tests[0])


def outranked(tests: list[Test], topic: str) -> list[Test]:
    """The topic's tests at reduced size, if there is a verdict at full size too."""
    if not any(test.claim.level == FULL for test in best_evidence(tests, topic)):
        return []
    return best_evidence([test for test in tests if test.claim.level == REDUCED], topic)


def evidence(tests: list[Test], topic: str) -> str:
    best, reduced = leading(best_evidence(tests, topic)), outranked(tests, topic)
    also = f"; {leading(reduced).link(REDUCED)}: {overall(reduced).lower()}" if reduced else ""
    return best.link(best.claim.level) + also


def row(topic: str, claim: str, section: str) -> str:
    section = "§" * section[0].isdigit() + section
    if not (tests := best_evidence(published(), topic)):
        return f"| {claim} ({section}) | Untested | | |"
    shown = [test for test in tests if "statistics" in test.claim.claim] or [leading(tests)]  # both ways, if it has two
    effects = ". ".join(
        ("" if overall(tests).startswith(test.claim.answer) else f"*{test.claim.answer}:* ") + test.effect
        for test in shown
    )
    return f"| {claim} ({section}) | **{overall(tests)}** | {effects} | {evidence(published(), topic)} |"


def full_size() -> pd.DataFrame:
    return read_csv(OUTPUTS / "reproduction/comparison.csv", []).query("epochs == 1 and method == 'finetune'")


def comparison() -> str:
    """Our numbers at the paper's own size beside its Table 1, and a verdict. The README has the same."""
    rows = [
        {"Start": STARTS[init], "Runs": runs}
        | {
            MEASURES[number["metric"]].capitalize(): mean_and_deviation(number[source], number[f"{source}_sd"], 1)
            for number in numbers.to_dict("records")
        }
        for init, numbers in full_size().groupby("init", sort=False)
        for source, runs in {"ours": f"our {numbers['n'].min()}", "paper": f"the paper's {PUBLISHED_RUNS}"}.items()
    ]
    precision = " and ".join(read_csv(OUTPUTS / "reproduction/runs.csv", [])["precision"].unique())
    caption = (
        f"*Split CIFAR-50, one epoch of fine-tuning in {precision}. Percent, ± one standard deviation. As in the "
        "authors' code, forgetting counts the last task's zero, so it is about a fifth smaller than elsewhere.*"
    )
    return f"{markdown_table(pd.DataFrame(rows))}\n\n{caption} {agreement(full_size())}\n"


def paper(citation: str, *opening: str) -> str:
    rows = [row(topic, *claim) for topic, claim in TOPICS[citation].items()]
    header = ["| Claim | Verdict | Effect | Evidence |", "|---|---|---|---|"]
    return "\n".join([f"## {citation}\n", *opening, *header, *rows, ""])


def one(report: str, words: str) -> Test:
    (test,) = (test for test in published() if test.report == report and test.claim.claim.endswith(words))
    return test


def in_short() -> str:
    def said(topic: str) -> str:
        tests, reduced = best_evidence(published(), topic), outranked(published(), topic)
        also = f"; {REDUCED}, {overall(reduced).lower()}" if reduced else ""
        return f"**{overall(tests).lower()}**" + "".join(f" ({test.claim.level}{also})" for test in tests[:1])

    def gain(benchmark: str) -> str:
        test = one("pretraining-text", f"On {benchmark}, a pre-trained start ends more accurate than a random one")
        return f"{100 * test.claim.effect:+.0f} points"

    def best_remedy(benchmark: str) -> str:
        remedies = [
            test.claim
            for test in published()
            if test.report == "remedies"
            and re.fullmatch(f"On {benchmark}, (?!joint).* ends more accurate than fine-tuning", test.claim.claim)
        ]
        best = max(remedies, key=lambda claim: claim.effect)
        name = re.match(r"On \S+, (.*) ends", best.claim)[1]
        words = next((words for remedy, words in IN_WORDS.items() if method_name(remedy) == name), name)
        return f"{words} ({100 * best.effect:+.1f} points)"

    final = full_size().query("metric == 'accuracy'").set_index("init")["ours"]
    sentences = [
        "Against training from scratch, pre-training changes final accuracy by "
        f"{final['pretrained'] - final['random']:+.0f} points on photographs ({FULL}), and on texts by "
        f"{gain('split-dbpedia')} for similar tasks and {gain('5-dataset-open')} for diverse ones ({STAND_IN}).",
        f"Does it also lessen forgetting? For images, {said('images forget less')}; for texts, "
        f"{said('texts forget less')}. A start that learns less has less to lose.",
        f"Does it find flatter minima, which is how Mehta et al. explain it? For images, {said('flatter images')}; "
        f"for texts, {said('flatter texts')}.",
        f"Does a CNN forget less than an LSTM? We find {said('cnn')}; for max-pooling as the cause, {said('pooling')}.",
        "Short of retraining on all old data, the [remedy](remedies/README.md) that added most to final accuracy was "
        f"{best_remedy('split-cifar50')} on photographs, and {best_remedy('5-dataset-open')} on texts.",
    ]
    return "## What we found\n\n" + "".join(f"{k}. {sentence}\n" for k, sentence in enumerate(sentences, start=1))


def beyond() -> str:
    lines = []
    for title, report, words in BEYOND:
        claim = (test := one(report, words)).claim
        text, found = claim.claim.removesuffix(", by raw forgetting"), claim.in_words.replace("95% interval ", "")
        asked = plainly(text)
        lines.append(
            f"- {test.link(title)}. Tested: {asked[0].lower()}{asked[1:]}. **{claim.answer}:** {escape(found)}.\n"
        )
    return "## What the papers did not ask\n\n" + "".join(lines)


def scorecard() -> str:
    rows = read_csv(OUTPUTS / "reproduction/rows.csv", [])["rows"].min()
    falls = any("not reached a minimum" in test.claim.reason for test in published())
    caution = " The random start has not reached a minimum of that task, whose loss goes on falling." * falls
    reran = (
        f"We [reran](reproduction/README.md) one row of their Table 1 at full size. Evidence *{FULL}* is from these "
        f"runs; for §5 it is of the first task, on {rows} of its test rows.{caution}\n"
    )
    return "\n".join([OPENING, in_short(), paper(MEHTA, reran, comparison()), paper(ARORA), beyond(), KEY])


if __name__ == "__main__":
    (OUTPUTS / "README.md").write_text(scorecard(), encoding="utf-8")
