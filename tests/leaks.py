"""A search of written files for the names of folders that should not be in them."""

import sys
import tempfile
from pathlib import Path

from helpers import ROOT

from ll_pretrain.reports.outputs import escape


def leaks(folder, *private):
    """The files under `folder` in which any byte string names a private folder, or one of this machine's."""
    places = [*private, tempfile.gettempdir(), Path.home(), sys.prefix, ROOT]
    words = {form.encode() for place in places for form in (f"{place}/", f"{escape(place)}/")}
    words |= {form.encode() for place in private for form in (place.name, escape(place.name))}
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    return [(path.name, word) for path in files for word in words if word in path.read_bytes()]
