"""In a real JupyterLab, an edited copy of an experiment gets its own report, and never a stale one."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import contents
from own_notebooks import assert_is_the_copy_s_page, edited_copy

pytestmark = pytest.mark.skipif(not shutil.which("chromedriver"), reason="Chromium's driver is not installed")

PRELUDE = """
const app = window.jupyterapp, panel = app?.shell.currentWidget, cells = [...panel?.model?.cells ?? []];
const place = start => cells.findIndex(cell => cell.sharedModel.getSource().startsWith(start));
"""


class Lab:
    """The notebook that is open in a browser."""

    def __init__(self, browser):
        self.browser = browser

    def do(self, script, *arguments):
        return self.browser.execute_script(PRELUDE + script, *arguments)

    def wait_for(self, script):
        deadline = time.monotonic() + 600
        while not self.do(f"return {script}"):
            assert time.monotonic() < deadline, script
            time.sleep(0.3)

    def command(self, name):
        """Give a command, and wait until the kernel has done all that it was sent."""
        self.do("return app.commands.execute(arguments[0]).then(() => null, () => null)", name)
        self.do(
            "return panel.sessionContext.session.kernel.requestExecute({code: '', silent: true}).done.then(() => 0)"
        )

    def on_cell(self, start, command):
        self.do("panel.content.deselectAll(); panel.content.activeCellIndex = place(arguments[0])", start)
        self.command(command)

    def edit(self, start, old, new):
        script = "const [start, old, text] = arguments, cell = cells[place(start)].sharedModel;"
        self.do(script + "cell.setSource(cell.getSource().replace(old, text))", start, old, new)

    def shown_by(self, start):
        return self.do("return JSON.stringify(cells[place(arguments[0])].outputs.toJSON())", start)


@pytest.fixture
def lab(tmp_path):
    from selenium import webdriver

    (root := tmp_path / "root").mkdir()
    edited_copy(root / "quickstart-Copy1.ipynb")
    private = {f"JUPYTER_{name}_DIR": str(tmp_path / name) for name in ("CONFIG", "DATA", "RUNTIME")}
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | private | {"PATH": path, "XDG_CACHE_HOME": str(tmp_path / "cache")}
    words = "--ip=127.0.0.1 --no-browser --allow-root --expose-app-in-browser --LabApp.extension_manager=readonly"
    offline = ["--LabApp.news_url=None", "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    server = subprocess.Popen(["jupyter-lab", *words.split(), *offline], cwd=root, env=environment)
    options = webdriver.ChromeOptions()
    for flag in ("headless", "no-sandbox", "disable-dev-shm-usage", "disable-background-networking"):
        options.add_argument(f"--{flag}")
    try:
        with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
            while not list((tmp_path / "RUNTIME").glob("jpserver-*-open.html")):
                assert server.poll() is None
                time.sleep(0.3)
            about = json.loads(next((tmp_path / "RUNTIME").glob("jpserver-*.json")).read_text())
            browser.command_executor.client_config.timeout = 600
            browser.set_script_timeout(600)
            browser.get(f"{about['url']}lab/tree/quickstart-Copy1.ipynb?token={about['token']}")
            lab = Lab(browser)
            lab.wait_for("panel?.sessionContext?.session?.kernel?.status == 'idle'")
            yield lab
    finally:
        server.terminate()
        server.wait()


def test_an_edited_copy_gets_its_own_report_and_never_a_stale_one(lab, tmp_path):
    out = tmp_path / "root/outputs/runs/mine"
    lab.do("return panel.context.rename('mine.ipynb')")  # after its kernel has started
    lab.wait_for("panel.sessionContext.session.path == 'mine.ipynb'")
    lab.command("notebook:run-all-cells")
    assert "[Open the report](outputs/runs/mine/report.html)" in lab.shown_by('report.say("After')
    assert_is_the_copy_s_page(out)
    figures = len(list(out.glob("figure-*.png")))

    lab.do("return panel.context.rename('renamed.ipynb')")
    lab.wait_for("panel.sessionContext.session.path == 'renamed.ipynb'")
    out = out.with_name("renamed")
    lab.on_cell("import matplotlib", "notebook:delete-cell")
    lab.command("docmanager:save")
    lab.on_cell("report.finish", "notebook:run-cell")
    assert "Open the report" in lab.shown_by("report.finish")
    assert "Runs:" not in (out / "README.md").read_text(encoding="utf-8")
    assert len(list(out.glob("figure-*.png"))) == figures - 1

    before = contents(out)
    lab.edit("scale =", "range(1, 3)", "range(1, 2)")
    lab.command("docmanager:save")
    for start in ("scale =", 'if scale == "smoke"', "report.finish"):
        lab.on_cell(start, "notebook:run-cell")
    assert "No report was written" in lab.shown_by("report.finish")
    assert contents(out) == before

    lab.edit("scale =", "rows = 3", "rows = 1")
    lab.do("app.commands.execute('notebook:run-all-cells')")
    lab.wait_for("JSON.stringify(cells[place('report.finish')].outputs.toJSON()).includes('Ctrl+S')")
    lab.command("docmanager:save")
    lab.wait_for("JSON.stringify(cells.at(-1).outputs.toJSON()).includes('Open the report')")
    assert "| seed | 1 |" in (out / "README.md").read_text(encoding="utf-8")
    parameters = json.loads((out / "provenance.json").read_text())["parameters"]
    assert (parameters["seeds"], parameters["rows"]) == ([1], 1)
