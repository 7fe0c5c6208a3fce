"""A row has one digest, however it was saved, and different rows have different ones."""

import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from xxhash import xxh3_64_intdigest

from ll_pretrain.data.user.digests import row_digests
from ll_pretrain.data.user.examples import open_examples, read_rows
from ll_pretrain.data.user.options import Options

TEXTS = ["My card\nis lost", "Café au lait, s'il vous plaît", '-5% on "all" of it', "@bank where is it?", "1234"]


def digests_of(source):
    examples = open_examples("rows", source, Options())
    return sorted(row_digests(read_rows(examples, examples.rows)[0].inputs))


def test_digests_are_a_stored_format():
    """Each is XXH3 of bytes that are written out here. A change would hide every row that a saved model has seen."""
    cases = [
        (np.array(["It  Broke"], object), b"it broke"),
        (np.array([["A", "b"]], object), b"a\xffb"),
        (np.array([[1, -2.0000001]]), bytes.fromhex("0000803f000000c0")),
        (np.arange(12, dtype=np.uint8).reshape(1, 2, 2, 3), bytes(range(12))),
    ]
    for inputs, content in cases:
        assert int(row_digests(inputs)[0]) % 2**64 == xxh3_64_intdigest(content)


def test_texts_are_known_in_any_export(tmp_path):
    table = pd.DataFrame({"text": TEXTS, "label": list("ababa")})
    table.to_excel(tmp_path / "rows.xlsx", index=False)
    table[::-1].to_json(tmp_path / "rows.jsonl", orient="records", lines=True)
    windows = table.assign(text=[text.replace("\n", "\r\n").replace("'", "\u2019") + " " for text in TEXTS])
    windows.to_csv(tmp_path / "windows.csv", index=False, sep=";", encoding="cp1252")
    guarded = [f"'{text}" if text[0] in "-@" else unicodedata.normalize("NFD", text) for text in TEXTS[:-1]]
    table.assign(text=[*guarded, "1234.0"]).to_csv(tmp_path / "guarded.csv", index=False, encoding="utf-8-sig")
    expected = digests_of(table)
    assert len(set(expected)) == len(TEXTS)
    for name in ("rows.xlsx", "rows.jsonl", "windows.csv", "guarded.csv"):
        assert digests_of(tmp_path / name) == expected, name


@pytest.mark.parametrize("layout", [None, "%g", "%.15g"])
def test_vectors_are_known_with_fewer_digits(tmp_path, layout):
    numbers = np.random.default_rng(0).normal(size=(200, 8)).astype(np.float32) * np.float32([1e-8, 1, 10, 100] * 2)
    table = pd.DataFrame(numbers, columns=list("abcdefgh")).assign(label=["x", "y"] * 100)
    table.to_parquet(tmp_path / "rows.parquet")
    table.to_csv(tmp_path / "rows.csv", index=False, float_format=layout, sep=";", decimal=",")
    same = set(digests_of(tmp_path / "rows.csv")) & set(digests_of(tmp_path / "rows.parquet"))
    assert len(same) == 200


def test_whole_numbers_and_the_order_of_columns_count():
    assert len(set(row_digests(np.array([[10_000_001, 0], [10_000_002, 0], [0, 10_000_001]])))) == 3


def test_images_are_known_under_other_names_and_lossless_formats(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(4, 9, 9, 3), dtype=np.uint8)
    for suffix, first in [("png", 0), ("bmp", 7)]:
        for k, pixels in enumerate(images):
            (folder := tmp_path / suffix / "ab"[k % 2]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / f"{first - k}.{suffix}")
    assert digests_of(tmp_path / "png") == digests_of(tmp_path / "bmp") == sorted(row_digests(images))


@given(st.lists(st.text("abc é日", max_size=6), max_size=30))
def test_texts_share_a_digest_only_if_they_have_the_same_words(texts):
    digests = row_digests(np.array(texts, object))
    words = [tuple(text.split()) for text in texts]
    assert len(set(digests)) == len(set(words)) == len(set(zip(digests, words, strict=True)))
