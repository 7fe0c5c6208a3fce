"""What goes wrong on a real machine gets a clear message, or simply works."""

import ctypes
import errno
import io
import os
import shutil
import sys
import tempfile
import warnings
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import matplotlib
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from helpers import FORMAT_1, IMAGES, ROOT, TEXTS, contents, image_study, text_study
from matplotlib import font_manager
from safetensors.torch import load_file, save_file
from shared_kernel import execute_here, experiment, status

import ll_pretrain as llp
from ll_pretrain.reports.render import render
from ll_pretrain.store.stages import Store

PUBLISHED = ROOT / "outputs/quickstart"


@pytest.fixture
def earlier(tmp_path):
    return shutil.copytree(PUBLISHED, tmp_path / "out")


def test_a_kernel_that_dies_is_explained_and_the_earlier_report_stays(tmp_path, earlier):
    with pytest.raises(llp.UserError, match=r"died.*out of memory"):
        render(experiment(tmp_path, "import os; os._exit(9)"), {}, earlier, overwrite=True)
    assert contents(earlier) == contents(PUBLISHED)


def test_a_full_disk_while_rendering_is_explained_and_the_earlier_report_stays(tmp_path, earlier, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_text", full)
    with pytest.raises(llp.UserError, match=r"Cannot write to \S+out: No space left.*free some space"):
        render(experiment(tmp_path, "pass"), {}, earlier, overwrite=True)
    assert contents(earlier) == contents(PUBLISHED)


def test_a_long_temporary_folder_works(tmp_path, monkeypatch):
    (long := tmp_path / ("é" * 60)).mkdir()
    monkeypatch.setenv("TMPDIR", str(long))
    monkeypatch.setattr(tempfile, "tempdir", None)
    assert "Does it?" in render(experiment(tmp_path, "pass"), {}, tmp_path / "out").read_text()


@contextmanager
def read_only(folder):
    """Root heeds no permissions, so on Linux this thread does without that privilege for a while."""
    root = os.name == "posix" and os.geteuid() == 0
    if os.name != "posix" or (root and sys.platform != "linux"):
        pytest.skip("a folder cannot be made read-only")
    modes = {path: path.stat().st_mode for path in [folder, *folder.rglob("*")]}
    for path, mode in modes.items():
        path.chmod(mode & ~0o222)
    libc, header, privileges = ctypes.CDLL(None), (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    if root:
        assert libc.capget(header, privileges) == 0
        assert libc.capset(header, (ctypes.c_uint32 * 6)(privileges[0] & ~2, *privileges[1:])) == 0  # CAP_DAC_OVERRIDE
    try:
        with pytest.raises(PermissionError):
            (folder / "trial").touch()
        yield
    finally:
        if root:
            libc.capset(header, privileges)
        for path, mode in modes.items():
            path.chmod(mode)


def test_a_read_only_store_gives_its_finished_studies_and_says_why_it_takes_no_more(bert, tmp_path, capsys):
    first = text_study(bert)
    paths = first.landscapes().interpolation(to=2, points=2)
    with read_only(Store().folder):
        again = text_study(bert)
        assert again.scores.equals(first.scores)
        assert again.forgotten().equals(first.forgotten())
        assert again.landscapes().interpolation(to=2, points=2).equals(paths)
        again.save_model(tmp_path / "model")
        with pytest.raises(llp.UserError, match=r"is read-only\. Choose another"):
            text_study(bert, seeds=2)
        assert (status("store"), status("store", "--prune", 0)) == (0, 2)
    assert "read-only" in capsys.readouterr().err


def test_a_read_only_report_folder_is_refused_before_training(earlier, capsys):
    with read_only(earlier):
        assert status("run", "quickstart", "--out", earlier) == 2
    assert "read-only" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"seeds": 1e9}, "seeds must be a whole number"),
        ({"seeds": 10**9}, "seeds can be at most 10,000"),
        ({"seeds": range(10**30)}, "seeds has more than 10,000 values"),
        ({"epochs": range(1, 10**9)}, "epochs has more than 10,000 values"),
        ({"seeds": 1000, "epochs": range(1, 1001), "batch_size": range(2, 1002)}, "1,000,000,000 runs"),
        ({"seeds": 10_000, "orders": "all"}, r"240,000 runs \(10,000 seeds x 24 orders\)"),
    ],
)
def test_a_grid_too_large_to_plan_is_refused(grid, message):
    with pytest.raises(llp.UserError, match=message):
        image_study(IMAGES, **grid)


@pytest.mark.parametrize("name", ["compare", "quickstart"])
def test_the_status_is_1_when_every_run_failed(name, earlier, capsys, monkeypatch):
    if name == "compare":  # one real kernel shows that the status gets across
        monkeypatch.setattr("ll_pretrain.reports.render.execute", execute_here)
    options = ["--scale", "smoke", "-p", "seeds", 1, "-p", "lr", 1e30, "--out", earlier, "--overwrite"]
    assert status("run", name, *options) == 1
    assert "Error: Every run failed" in capsys.readouterr().err
    assert contents(earlier) == contents(PUBLISHED)


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_a_model_of_format_1_with_weights_that_are_not_numbers_predicts_nothing(value, tmp_path):
    folder = shutil.copytree(FORMAT_1 / "model", tmp_path / "model")
    weights = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    weights["embeddings.LayerNorm.bias"][0] = value
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    with pytest.raises(llp.UserError, match=r"damaged.*(NaN|not finite)"):
        llp.load_model(folder).predict(["w1"], "a")


@pytest.mark.parametrize("damage", [lambda data: data[:-64] + bytes(64), lambda data: data[:-64]])
def test_a_saved_model_with_damaged_weights_is_neither_used_nor_trained_on(damage, bert, tmp_path):
    text_study(bert, TEXTS[:1]).save_model(folder := tmp_path / "model")
    (folder / "model.safetensors").write_bytes(damage((folder / "model.safetensors").read_bytes()))
    for use in (llp.load_model, text_study):
        with pytest.raises(llp.UserError, match="is damaged"):
            use(folder)


def test_chinese_and_japanese_names_are_drawn_in_a_font_that_has_them(tmp_path, monkeypatch):
    names = ["新闻分类", "ねこの写真"]
    glyphs, builder = {ord(letter): f"u{ord(letter)}" for letter in "".join(names)}, FontBuilder(1000)
    builder.setupGlyphOrder(order := [".notdef", *glyphs.values()])
    builder.setupCharacterMap(glyphs)
    builder.setupGlyf({name: TTGlyphPen(None).glyph() for name in order})
    builder.setupHorizontalMetrics(dict.fromkeys(order, (1000, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Made Here", "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(tmp_path / "font.ttf")
    monkeypatch.setattr(font_manager.fontManager, "ttflist", list(font_manager.fontManager.ttflist))
    font_manager.fontManager.addfont(tmp_path / "font.ttf")

    tasks = [replace(task, name=name) for task, name in zip(IMAGES, names, strict=False)]
    results = image_study([llp.Benchmark(name, lambda _: tasks) for name in names])
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph .* missing")
        for kind in ("curves", "matrices", "metrics"):
            results.plot(kind).savefig(io.BytesIO(), bbox_inches="tight")
    assert matplotlib.rcParams["font.family"] == ["sans-serif"]
