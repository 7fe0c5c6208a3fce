"""Write outputs/README.md from the published reports' claims.csv files."""

import json
from pathlib import Path

import pandas as pd

from ll_pretrain.reports.catalogue import experiments
from ll_pretrain.reports.claims import Claim
from ll_pretrain.reports.markdown import escape, markdown_table
from ll_pretrain.reports.tables import claims_table
from ll_pretrain.studies.spreadsheets import read_csv

OUTPUTS = Path(__file__).resolve().parent.parent / "outputs"
OPENING = """# Scorecard

Each claim of Mehta et al. and of Arora et al. that a published report judges. An effect is positive where the claim
holds, and its interval is a paired 95% one over seeds ([verdicts](../docs/methods.md#verdicts)). A source that starts
with "after" is the paper's claim on a stand-in for its model or data, which leaves the paper's own claim untested. One
with "asked by" or "cited by" is a question to which the paper gives no answer of its own. Arora et al.'s claims are
judged by their F_Seq, and again by raw forgetting ("our measure"). The reports have our controls and extensions too.

`make scorecard` writes this page. `llp.load_results("outputs/NAME").explore()` opens any of the reports in Jupyter.
"""


def section(folder: Path) -> str:
    rows = read_csv(folder / "claims.csv", ("claim", "source", "measure", "unit", "reason")).to_dict("records")
    claims = [Claim(**row) for row in rows if "et al." in row["source"]]
    scale = json.loads((folder / "provenance.json").read_bytes())["scale"]
    counts = ", ".join(f"{n} {verdict}" for verdict, n in pd.Series(c.verdict for c in claims).value_counts().items())
    title = f"## [{escape(experiments()[folder.name].question)}]({folder.name}/README.md)"
    return f"{title}\n\n`{folder.name}`, at the {scale} scale: {counts}.\n\n{markdown_table(claims_table(claims))}\n"


def scorecard() -> str:
    published = [OUTPUTS / name for name in experiments() if (OUTPUTS / name / "claims.csv").exists()]
    others = [f"`{name}`" for name in experiments() if OUTPUTS / name not in published and name != "compare"]
    sections = [OPENING, *map(section, published)]
    if others:
        sections.append(f"## Without a published report\n\nThe claims of these are untested: {', '.join(others)}.\n")
    return "\n".join(sections)


if __name__ == "__main__":
    (OUTPUTS / "README.md").write_text(scorecard(), encoding="utf-8")
