"""Run the tour and the chapters, and store their outputs in them. Give some notebooks to run only those.

A cell that draws begins with `#| fig-alt: WHAT IT SHOWS`. Every cell is then run again, and must show the same.
"""

import base64
import html
import io
import os
import re
import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from typing import Any

import nbformat
from matplotlib.figure import Figure
from matplotlib.text import Text
from nbformat import NotebookNode
from PIL import Image

ROOT = Path(__file__).resolve().parent.parent
TOUR = ROOT / "nbs/index.ipynb"
ALT_TEXT = re.compile(r"\A#\| fig-alt: (.*)\n")
LEAST_POINTS = 10  # the book's stylesheet makes this 11 pixels on a phone


def chapters() -> list[Path]:
    """In reading order, which is that of the tour's table."""
    text = "\n".join(cell.source for cell in nbformat.read(TOUR, 4).cells)
    return [TOUR.parent / link for link in re.findall(r"(?m)^\| \d+ \| \[.*?\]\((.*?)\)", text)]


def small_png(encoded: str) -> str:
    """With a palette, which takes a third of the space, and without the version of Matplotlib."""
    image = Image.open(io.BytesIO(base64.b64decode(encoded))).convert("RGB")
    image.quantize(255, dither=Image.Dither.NONE).save(png := io.BytesIO(), "png", optimize=True)
    return base64.b64encode(png.getvalue()).decode()


def figure_data(png: str, alt_text: str) -> dict[str, str]:
    """JupyterLab gives a PNG no alt text, so it gets the picture as HTML too, which it prefers."""
    image = f'<img alt="{html.escape(alt_text)}" src="data:image/png;base64,{png}">'
    return {"image/png": png, "text/html": image, "text/plain": alt_text}


def stored(output: dict[str, Any], alt_text: str) -> NotebookNode:
    """Only what is the same from run to run."""
    if output["output_type"] == "stream":
        return nbformat.v4.new_output("stream", name="stdout", text="".join(output["text"]))
    data = {kind: "".join(value) for kind, value in output["data"].items()}
    if "image/png" in data:
        data = figure_data(small_png(data["image/png"]), alt_text)
    elif any("widget" in kind for kind in data):
        data = {"text/plain": "(Run this cell in JupyterLab to get the controls.)"}
    return nbformat.v4.new_output("display_data", data)


def small_texts(shown: object) -> list[str]:
    """The texts of a figure that a phone would show too small. A formula's exponents are set at 70%."""
    texts = shown.findobj(Text) if isinstance(shown, Figure) else []
    points = {text: text.get_fontsize() * (0.7 if "$" in text.get_text() else 1) for text in texts}
    return [text.get_text() for text in texts if text.get_text() and points[text] < LEAST_POINTS]


def run_cell(shell: Any, source: str) -> tuple[list[NotebookNode], list[str]]:
    """The cell's outputs as they are stored, and its faults."""
    outputs = shell.run(source)
    errors = [output for output in outputs if output["output_type"] == "error"]
    faults = [f"{error['ename']}: {error['evalue']}" for error in errors]
    faults += [f"{text!r} is under {LEAST_POINTS} points." for text in small_texts(outputs.result)]
    alt_text = found[1] if (found := ALT_TEXT.match(source)) else ""
    return [stored(output, alt_text) for output in outputs if output not in errors], faults


def failures_of_a_second_run(shell: Any, cells: list[NotebookNode]) -> list[str]:
    """Run each cell with the names that "Run All" has left, as a reader does who goes back to it."""
    names, failures = dict(shell.user_ns), []
    for cell in reversed(cells):  # or the first cells would make anew what the later ones have deleted
        shell.user_ns.update(names)
        outputs, faults = run_cell(shell, cell.source)
        if faults or outputs != cell.outputs:
            failures.append(f"{cell.source}\nOn a second run: {faults[0] if faults else 'it shows something else.'}")
    return failures


def run(path: Path) -> tuple[NotebookNode, list[str]]:
    """The notebook with fresh outputs, and the cells that failed."""
    from execnb.shell import CaptureShell

    notebook, shell, failures = nbformat.read(path, 4), CaptureShell(mpl_format="png"), []
    with tempfile.TemporaryDirectory() as store, chdir(path.parent):
        os.environ["LL_PRETRAIN_STORE"] = store
        cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
        for cell in cells:
            cell.outputs, faults = run_cell(shell, cell.source)
            failures += [f"{cell.source}\n{fault}" for fault in faults]
        failures = failures or failures_of_a_second_run(shell, cells)
    shell.close()
    return notebook, failures


if __name__ == "__main__":
    os.environ |= {"LL_PRETRAIN_PROGRESS": "off", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    for path in [Path(name).resolve() for name in sys.argv[1:]] or [TOUR, *chapters()]:
        print(os.path.relpath(path), flush=True)
        notebook, failures = run(path)
        if failures:
            sys.exit(f"It is left as it was, since this cell failed:\n{failures[0]}")
        nbformat.write(notebook, path)
