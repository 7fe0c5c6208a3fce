"""Run nbdev-test, and then end at once. Python would take minutes to tear down all that the notebooks have made."""

import os
import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    status = 0
    try:
        runpy.run_path(str(Path(sys.executable).with_name("nbdev-test")), run_name="__main__")
    except SystemExit as stop:
        status = 1 if stop.code else 0
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
