"""A user's edited copy of an experiment."""

import nbformat
from helpers import ROOT
from nbformat.v4 import new_code_cell, new_markdown_cell

OWN_PLOT = """import matplotlib.pyplot as plt
print("Runs:", len(results.runs))
plt.plot([1, 2])
plt.title("Rising")"""


def edited_copy(path):
    """The quickstart at smoke scale, with computed seeds, another title, a section less and some cells more."""
    notebook = nbformat.read(ROOT / "nbs/experiments/quickstart.ipynb", as_version=4)
    cells = [cell for cell in notebook.cells if "interpolation" not in cell.source and "look like" not in cell.source]
    cells[0].source = "# My own question\n\nMy own paragraph."
    cells[1].source = cells[1].source.replace('"laptop"', '"smoke"').replace("seeds = 5", "seeds = list(range(1, 3))")
    cells[1].source += "\nrows = 3\nprint('From the first cell')"
    replay = next(place for place, cell in enumerate(cells) if cell.source.startswith("## Does replay help"))
    cells[replay:replay] = [
        new_markdown_cell("## My section"),
        new_code_cell(OWN_PLOT, id="own-plot"),
        new_code_cell('results.runs[["method", "seed"]].head(rows)', id="own-table"),
    ]
    cells.insert(-1, new_code_cell('report.figure(results.plot("metrics"))', id="by-the-fold"))
    cells.append(new_code_cell('report.say("After the end.")', id="after-the-end"))
    notebook.cells = cells
    nbformat.write(notebook, path)
    return path


def assert_is_the_copy_s_page(folder):
    page = (folder / "README.md").read_text(encoding="utf-8")
    assert page.startswith("# My own question\n")
    assert "From the first cell" in page
    assert "catastrophic" not in page
    assert "look like" not in page
    mine = page[page.index("\n## My section") : page.index("\n## Does replay help")]
    assert mine.index("Runs: 10\n") < mine.index("![Rising]") < mine.index("| method | seed |")
    assert "Text(" not in mine
    last = page[page.index("\n## What was run") :]
    assert last.index("![") < last.index("<details>") < last.index("</details>") < last.index("After the end.")
    assert "| seed | 1; 2 |" in last
