"""Write outputs/README.md from the published reports' claims.csv files."""

import json
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from ll_pretrain.reports.catalogue import experiments
from ll_pretrain.reports.claims import Claim
from ll_pretrain.reports.markdown import escape, markdown_table
from ll_pretrain.reports.summaries import claims_table
from ll_pretrain.results.spreadsheets import read_csv

OUTPUTS = Path(__file__).resolve().parent.parent / "outputs"
VERDICTS = ("supported", "contradicted", "inconclusive", "untested")
READING_ORDER = [
    *("quickstart", "reproduction", "pretraining-vision", "pretraining-text", "model-comparison"),
    *("loss-contours", "interpolation", "sharpness", "remedies"),
    *("lstm-vs-cnn", "cola", "pooling", "elmo-freeze", "capacity", "regularisation", "task-order"),
]
OPENING = """# Scorecard

Each claim of Mehta et al. and of Arora et al. that a published report judges. The counts are of the rows further down,
where one claim may stand once for each benchmark or model. Our own controls and extensions are in the reports.
"""
KEY = """- An *effect* has its paired 95% interval over seeds. It is positive where the claim holds, unless the claim is
  that it stays [within a margin](../docs/methods.md#verdicts).
- A source that starts with *after* is the paper's claim on a stand-in for its model or data, which leaves the paper's
  own claim untested. One with *asked by* or *cited by* is a question to which the paper gives no answer of its own.
- Arora et al.'s claims are judged by [their *F_Seq*](../docs/word-models.md#arora-et-als-metrics), which is *unstable*
  in a run that hardly learned a task, and again by raw forgetting (*our measure*).
- The two *faults* of their code are colliding word ids and pooling over padding.

`make scorecard` writes this page. `llp.load_results("outputs/NAME").explore()` opens any of the reports in Jupyter.
"""


class Published(NamedTuple):
    name: str
    link: str
    scale: str
    claims: list[Claim]  # the papers'
    ours: int


def read(name: str, question: str) -> Published:
    rows = read_csv(OUTPUTS / name / "claims.csv", ("claim", "source", "measure", "unit", "reason")).to_dict("records")
    claims = [Claim(**row) for row in rows if "et al." in row["source"]]
    scale = json.loads((OUTPUTS / name / "provenance.json").read_bytes())["scale"]
    return Published(name, f"[{escape(question)}]({name}/README.md)", scale, claims, len(rows) - len(claims))


def overview(reports: list[Published]) -> str:
    lines = [["report", "paper", *VERDICTS], ["---", "---", *["--:"] * len(VERDICTS)]]
    for report in reports:
        paper = "Arora et al." if "Arora" in report.claims[0].source else "Mehta et al."
        counts = Counter(claim.verdict for claim in report.claims)
        lines.append([report.link, paper, *(str(counts[verdict]) for verdict in VERDICTS)])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def section(report: Published) -> str:
    more = f" The report also judges {report.ours} of our own." if report.ours else ""
    about = f"The papers' claims in `{report.name}`, at the {report.scale} scale.{more}"
    return f"## {report.link}\n\n{about}\n\n{markdown_table(claims_table(report.claims))}\n"


def scorecard() -> str:
    known = experiments()
    names = [name for name in dict.fromkeys([*READING_ORDER, *known]) if name != "compare"]
    reports = [read(name, known[name].question) for name in names if (OUTPUTS / name / "claims.csv").exists()]
    sections = [OPENING, overview(reports), KEY, *map(section, reports)]
    if others := [f"`{name}`" for name in names if name not in [report.name for report in reports]]:
        sections.append(f"## Without a published report\n\nThe claims of these are untested: {', '.join(others)}.\n")
    return "\n".join(sections)


if __name__ == "__main__":
    (OUTPUTS / "README.md").write_text(scorecard(), encoding="utf-8")
