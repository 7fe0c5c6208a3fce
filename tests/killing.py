"""Kills a writer before each of its steps in turn. It is a program of its own, since one without torch forks quickly.

killing.py WAY KIND EARLIER LATER FOLDER leaves in FOLDER/found/N what the Nth kill left of FOLDER/out.
"""

import os
import shutil
import signal
import sys
import tempfile
from itertools import count
from pathlib import Path

from ll_pretrain.core import drafts
from ll_pretrain.core.errors import UserError
from ll_pretrain.store import folders

STEPS = {"os.rename", "ctypes.dlsym", "shutil.copyfile", "shutil.copytree", "shutil.rmtree", "os.rmdir"}


def publish(source, out, kind="model", before_moving=lambda: None):
    names = [path.name for path in source.iterdir()] if kind == "predictions" else []
    with folders.Destination(out, kind, names, overwrite=True).publishing() as draft:
        shutil.copytree(source, draft, dirs_exist_ok=True)
        before_moving()


def start(work):
    """Do the work in a new process, whose status is 0, or 2 after a refusal."""
    if pid := os.fork():
        return pid
    status = 1
    try:
        work()
        status = 0
    except UserError:
        status = 2
    finally:
        os._exit(status)


def end(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def is_killed(work, last):
    """Kill the work before that step, if it has so many."""
    steps = count()

    def hook(event, _):
        if event in STEPS and next(steps) == last:
            os.kill(os.getpid(), signal.SIGKILL)

    status = end(start(lambda: (sys.addaudithook(hook), work())))
    assert status in (0, -signal.SIGKILL)
    return status != 0


def main(way, kind, earlier, later, folder):
    out = folder / "out"
    if way in ("in place", "own disk"):
        drafts.MOST_LINKS = -1
    if way == "own disk":
        folders.on_one_disk = lambda *_: False
    for last in count():
        publish(earlier, out, kind)  # what a kill left does not hinder the next writer, which clears it away
        assert not list(Path(tempfile.gettempdir()).glob(".unfinished-*"))
        if way == "new":
            shutil.rmtree(out)
        killed = is_killed(lambda: publish(later, out, kind), last)
        if way in ("in place", "own disk"):
            drafts.settle(out)  # as our readers do first
        out.mkdir(exist_ok=True)
        shutil.copytree(out, folder / f"found/{last:03}")
        if not killed:
            return


if __name__ == "__main__":
    main(*sys.argv[1:3], *map(Path, sys.argv[3:]))
