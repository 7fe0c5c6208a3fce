"""Whether a figure can be read on a phone, as measured on what is drawn."""

from itertools import combinations

import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

LEAST_POINTS = 10  # a page shows this at 11 pixels or more


def drawn_texts(figure):
    """Each text that is drawn, with its extent. A figure also holds ticks that it never draws."""
    found, draw = {}, Text.draw

    def record(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text():
            found[text] = text.get_window_extent(renderer)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", record)
        FigureCanvasAgg(figure).draw()
    return found


def faults(figure):
    """A line for each text that is too small, cut off or overlapping, and for a figure that is too wide."""
    texts, page = drawn_texts(figure), figure.bbox.padded(1)
    found = [f"too wide: {figure.get_figwidth()}"] if figure.get_figwidth() > 7.11 else []
    for text, box in texts.items():
        formula = "$" in text.get_text().replace(r"\$", "")  # its exponents and indices are set smaller
        points = text.get_fontsize() * (0.7 if formula else 1)
        if points < LEAST_POINTS:
            found.append(f"too small: {text.get_text()}")
        if not (page.contains(*box.min) and page.contains(*box.max)):
            found.append(f"cut off: {text.get_text()}")
    upright = [text for text in texts if text.get_rotation() % 90 == 0]  # the box of a slanted text is mostly empty
    pairs = [(a, b) for a, b in combinations(upright, 2) if texts[a].padded(-1).overlaps(texts[b])]
    return found + [f"overlap: {a.get_text()} and {b.get_text()}" for a, b in pairs]
