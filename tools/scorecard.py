"""Write outputs/README.md from the published reports' claims.csv files."""

from collections import Counter
from functools import cache

import pandas as pd

from ll_pretrain.core.terminal import capitalised
from ll_pretrain.papers import evidence
from ll_pretrain.papers.evidence import (
    ARORA,
    FEWEST_SEEDS,
    MEHTA,
    OURS,
    TOPICS,
    Evidence,
    best_evidence,
    leading,
    overall,
    what_was_found,
)
from ll_pretrain.papers.published import METRIC_NAMES, PUBLISHED_RUNS, START_NAMES, agreement
from ll_pretrain.reports.claims import CANNOT_TELL, FULL, OTHER_CORPUS, REDUCED, STAND_IN
from ll_pretrain.reports.outputs import escape, markdown_table
from ll_pretrain.results.overview import mean_and_deviation
from ll_pretrain.results.spreadsheets import read_csv

OUTPUTS = evidence.PUBLISHED
published = cache(evidence.published)

NOT_TESTED = "Not tested"
RUNS = {
    FULL: "the paper's own setting",
    REDUCED: "less data or training",
    OTHER_CORPUS: "the paper's model on smaller, different data",
    STAND_IN: "a stand-in model on smaller data",
}
COUNTED = {
    "Yes": "held",
    "In some cases": "held in some cases",
    "Mixed": "held in some cases and failed in others",
    "No": "did not hold",
    "Unclear": "came out unclear",
    CANNOT_TELL: "had no fair test",
    NOT_TESTED: "had no test",
}

OPENING = "# Scorecard\n\nWe reran two studies of how a model forgets old tasks as it learns new ones.\n"
NOTES = f"""## Notes

Each claim is judged by the runs that are nearest to the paper's, among those with at least {FEWEST_SEEDS} seeds
(repeats). Other runs than those at the paper's own setting do not settle it there. The *stand-in model* is BERT-tiny,
in place of Mehta et al.'s transformers and of Arora et al.'s ELMo; MiniLM is named where it is used. Mehta et al.'s
text corpora are replaced by open ones throughout. A test of forgetting is unfair if one side's lead over guessing is
under half of the other's, and under a third of a perfect score's. [Methods](../docs/methods.md#verdicts) has the rules.

*Learning accuracy* is a task's score straight after it is learned, and *forgetting* is its later fall from its best
score. *Photographs* are the similar tasks of Split CIFAR-50, and *diverse images* are those of 5-dataset.

*Statistics* are those of a ResNet's BatchNorm layers, which move with the weights or, as in the paper, are held. ε is
how far the weights may change when sharpness is measured. EWC, replay and SAM are [remedies](remedies/README.md).
We follow Mehta et al.'s first version; their later journal version adds SAM. For Arora et al., *the paper's own
setting* is their nets, data and length of training, under our protocol unless theirs is named.
`make scorecard` computes this page.
"""
READING = (
    "A range in brackets is a 95% interval over seeds (repeats), and points are percentage points. *Unclear* means "
    "that the range allows either answer, and *cannot tell* that there was no fair test.\n"
)
F_SEQ = (
    "[*F_Seq*](../docs/word-models.md#arora-et-als-metrics) is their measure of forgetting, in which 1 is as much as "
    "one whole task. It is erratic in an *unstable* run, which barely learned a task. Under *their protocol*, as in "
    "their code, the tasks' word ids collide, pooling sees the padding, and the last epoch's weights are kept. "
    "A verdict below is under our protocol, which has none of those, unless it names theirs. Under theirs it can "
    "differ, and [the report](arora-reproduction/README.md) judges both.\n"
)


def shown(tests: list[Evidence], topic: str) -> list[Evidence]:
    """Return the topic's best evidence or, where no test counts, those that were measured."""
    measured = [test for test in tests if test.claim.topic == topic and test.claim.finding]
    return best_evidence(tests, topic) or measured


def verdict(tests: list[Evidence], topic: str) -> str:
    return overall(best_evidence(tests, topic)) if shown(tests, topic) else NOT_TESTED


def seeds(count: int) -> str:
    return "1 seed" if count == 1 else f"{count} seeds"


def from_lesser_runs(tests: list[Evidence], topic: str) -> str:
    """Return a clause on the next best level, if that has a clear verdict which is not the topic's own."""
    level = leading(shown(tests, topic)).claim.level
    lesser = best_evidence([test for test in tests if test.claim.level != level], topic)
    if overall(lesser) in ("Unclear", CANNOT_TELL, verdict(tests, topic)):
        return ""
    report, claim = leading(lesser)
    return f"with [{RUNS[claim.level]}]({report}/README.md), it {COUNTED[overall(lesser)]}"


def trust(tests: list[Evidence], topic: str) -> str:
    """Say where the evidence is from and what to beware of."""
    report, claim = leading(shown(tests, topic))
    sentences = [f"[{capitalised(RUNS[claim.level])}]({report}/README.md), {seeds(claim.n)}"]
    if claim.verdict != "untested":
        sentences.append(escape(claim.reason))
        if claim.n < FEWEST_SEEDS:
            sentences.append("that is too few seeds")
    sentences.append(from_lesser_runs(tests, topic))
    return ". ".join(capitalised(sentence) for sentence in sentences if sentence) + "."


def row(tests: list[Evidence], topic: str, claim: str) -> str:
    found = shown(tests, topic)
    if not found:
        return f"| {claim} | {NOT_TESTED} | | |"
    first = leading(found).claim
    if first.verdict == "untested":  # its effect would be read as an answer
        finding = f"No fair test: {escape(first.reason.replace('an arm', 'one side'))}."
    else:
        finding = what_was_found(found).replace("95% interval ", "")
    return f"| {claim} | **{verdict(tests, topic)}** | {finding} | {trust(tests, topic)} |"


def table(claims: dict[str, str]) -> str:
    """Return a Markdown table with a row for each claim, given by its topic. Those that held come first."""
    header = ["| Claim | Did it hold? | What we found | How far to trust it |", "|---|---|---|---|"]
    in_order = sorted(claims, key=lambda topic: list(COUNTED).index(verdict(published(), topic)))
    rows = [row(published(), topic, claims[topic]) for topic in in_order]
    return "\n".join([*header, *rows, ""])


def full_size() -> pd.DataFrame:
    """Return our numbers and the paper's for one epoch of fine-tuning, at the paper's own size."""
    return read_csv(OUTPUTS / "reproduction/comparison.csv", []).query("epochs == 1 and method == 'finetune'")


def comparison() -> str:
    """Return those numbers as a table, with a verdict on them. The README has the same."""
    rows = []
    for init, numbers in full_size().groupby("init", sort=False):
        whose_runs = {"ours": f"our {numbers['n'].min()}", "paper": f"the paper's {PUBLISHED_RUNS}"}
        for whose, runs in whose_runs.items():
            entries = {"Start": START_NAMES[init], "Runs": runs}
            for number in numbers.to_dict("records"):
                title = METRIC_NAMES[number["metric"]].capitalize()
                entries[title] = mean_and_deviation(number[whose], number[f"{whose}_sd"], factor=1)
            rows.append(entries)
    precision = " and ".join(read_csv(OUTPUTS / "reproduction/runs.csv", [])["precision"].unique())
    caption = (
        f"*Split CIFAR-50, one epoch of fine-tuning in {precision}. Percent, ± one standard deviation. As in the "
        "authors' code, forgetting counts the last task's zero, so it is about a fifth smaller than elsewhere.*"
    )
    return f"{markdown_table(pd.DataFrame(rows))}\n\n{caption} {agreement(full_size())}\n"


def paper(citation: str, *opening: str) -> str:
    """Return a paper's section: how its claims fared, any `opening` paragraphs, and its table."""
    claims = {}
    for topic, (claim, place) in TOPICS[citation].items():
        is_a_section = place[0].isdigit()
        claims[topic] = f"{claim} (§{place})" if is_a_section else f"{claim} ({place})"
    counts = Counter(verdict(published(), topic) for topic in claims)
    *others, last = (f"{counts[answer]} {words}" for answer, words in COUNTED.items() if counts[answer])
    fared = f"{', '.join(others)} and {last}" if others else last

    best = [best_evidence(published(), topic) for topic in claims]
    at_full_size = [tests for tests in best if tests and tests[0].claim.level == FULL]
    summary = f"Of {len(claims)} claims, {fared}. We judge {len(at_full_size) or 'none'} of them at {RUNS[FULL]}.\n"
    return "\n".join([f"## {citation}\n", summary, *opening, table(claims)])


def six_orders() -> list[str]:
    """Return the paragraphs that set our F_Seq beside that of Arora et al.'s slides, if that report is published."""
    path = OUTPUTS / "arora-reproduction/comparison.csv"
    if not path.exists():
        return []
    numbers = read_csv(path, [])
    ours = numbers.pivot(index="order", columns="arm", values="mean")[numbers["arm"].unique()]
    slides = numbers.groupby("order", sort=False)["slides"].first().rename("Their slides")
    both = slides.to_frame().join(ours).map("{:.2f}".format).rename_axis("F_Seq in the order").reset_index()
    count = numbers["n"].min()
    too_few = " That is too few to decide a claim." if count < FEWEST_SEEDS else ""
    reran = (
        f"We [reran](arora-reproduction/README.md) the six orders of their slides at full length, with {seeds(count)}."
    )
    return [f"{reran}{too_few} The slides do not name their net.\n", markdown_table(both) + "\n"]


def said(topic: str) -> str:
    """Return the topic's verdict, and the kind of runs that it rests on."""
    tests = shown(published(), topic)
    words = f"**{verdict(published(), topic).lower()}**"
    if not tests:
        return words
    clauses = [f"with {RUNS[tests[0].claim.level]}", from_lesser_runs(published(), topic)]
    return f"{words} ({'; '.join(filter(None, clauses))})"


def best_remedy(kind: str) -> str:
    """Return the remedy that added most to the final accuracy on "images" or on "texts", and how much."""
    claims = [test.claim for test in best_evidence(published(), f"remedy on {kind}")]
    best = max(claims, key=lambda claim: claim.effect)
    return f"{best.case} ({100 * best.effect:+.1f} points) on {kind}"


def in_short() -> str:
    """Return the page's first section, which has the main findings in five sentences."""
    final = full_size().query("metric == 'accuracy'").set_index("init")["ours"]
    texts = [test.claim for test in best_evidence(published(), "texts end higher")]
    gains = " and ".join(f"{claim.evidence.replace('95% interval ', '')} {claim.case}" for claim in texts)
    sentences = [
        "Against training from scratch, pre-training changes final accuracy by "
        f"{final['pretrained'] - final['random']:+.0f} points on photographs (with {RUNS[FULL]}), and by {gains} "
        f"(with {RUNS[texts[0].level]}).",
        f"Does it also lessen forgetting? For images, {said('images forget less')}; for texts, "
        f"{said('texts forget less')}.",
        "Does it find flatter minima, which is how Mehta et al. explain it? For images, "
        f"{said('flatter images')}; for texts, {said('flatter texts')}.",
        f"Does a CNN forget less than an LSTM? We find {said('cnn')}; for max-pooling as the cause, {said('pooling')}.",
        "Short of retraining on all old data, in our [comparison of remedies](remedies/README.md) at reduced size, "
        "the one that added most to final accuracy was "
        f"{best_remedy('images')}, and {best_remedy('texts')}.",
    ]
    return "## What we found\n\n" + "".join(f"{k}. {sentence}\n" for k, sentence in enumerate(sentences, start=1))


def scorecard() -> str:
    reran = "We [reran](reproduction/README.md) one row of their Table 1 at full size.\n"
    papers = [paper(MEHTA, reran, comparison()), paper(ARORA, F_SEQ, *six_orders())]
    return "\n".join([OPENING, in_short(), READING, *papers, f"## What the papers did not ask\n\n{table(OURS)}", NOTES])


if __name__ == "__main__":
    (OUTPUTS / "README.md").write_text(scorecard(), encoding="utf-8")
