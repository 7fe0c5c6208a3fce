"""Only the opening of a long text is tokenised, and the tokens are those of the whole."""

from functools import cache

import numpy as np
import pytest
from helpers import TEXTS
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

from ll_pretrain.models.resolver import find_blueprint
from ll_pretrain.models.speedups import long_texts

PIECES = [
    "on ",
    "and on, ",
    "onandon",
    " ",
    "\n",
    "[SEP]",
    "e\u0301",
    "日本語",
    "😀",
    "\x00",
    "123",
    "it's ",
    "x" * 120,
]
SPECIAL = ["[UNK]", "[CLS]", "[SEP]"]
FAMILIES = {
    "word pieces": (models.WordPiece, trainers.WordPieceTrainer, pre_tokenizers.BertPreTokenizer),
    "bytes": (models.BPE, trainers.BpeTrainer, pre_tokenizers.ByteLevel),
    "unigrams": (models.Unigram, trainers.UnigramTrainer, pre_tokenizers.Metaspace),
}


@cache
def tokenizer_of(family):
    model, trainer, splitter = FAMILIES[family]
    made = Tokenizer(model())
    made.normalizer = normalizers.BertNormalizer() if family == "word pieces" else normalizers.NFKC()
    made.pre_tokenizer, made.post_processor = splitter(), processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    unknown = {"unk_token": "[UNK]"} if family == "unigrams" else {}
    made.train_from_iterator(PIECES * 2, trainer(vocab_size=70, special_tokens=SPECIAL, show_progress=False, **unknown))
    return PreTrainedTokenizerFast(tokenizer_object=made)


runs = st.tuples(st.sampled_from(PIECES), st.sampled_from([1, 3, 40, 300])).map(lambda run: (run[0] * run[1])[:900])
texts = st.lists(runs, max_size=8).map("".join)
near_ties = st.tuples(texts, st.sampled_from(["", "on "]), st.sampled_from(["", "on "])).map(
    lambda t: [t[0] + t[1], t[0] + t[2]]
)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("rows", [st.lists(texts, min_size=1, max_size=2), near_ties], ids=["any", "near ties"])
@given(data=st.data(), size=st.sampled_from([31, 32, 301, 302]))
def test_the_tokens_are_those_of_the_whole_text(family, rows, data, size):
    tokenizer, row = tokenizer_of(family), data.draw(rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(long_texts, "LONG", 0)
        cut = long_texts.shortened(tokenizer, row, size)
    ours, whole = (
        tokenizer(*([text] for text in columns), truncation=True, max_length=size, return_token_type_ids=True)
        for columns in (cut, row)
    )
    assert dict(ours) == dict(whole)


@pytest.mark.parametrize("other", [(), ("w3",), ("w3 " * 4000,)], ids=["alone", "a short partner", "a long partner"])
def test_the_tokenizer_never_sees_most_of_a_huge_text(bert, monkeypatch, other):
    blueprint, lengths = find_blueprint(bert, TEXTS[0]), []
    kind, call = type(blueprint.tokenizer), type(blueprint.tokenizer).__call__
    expected = blueprint.tokenizer(*other, "w11 w22 " * 3000, truncation=True, max_length=256)["input_ids"]

    def spy(self, *columns, **options):
        lengths.extend(len(text) for column in columns for text in column)
        assert max(lengths) < 100_000
        return call(self, *columns, **options)

    monkeypatch.setattr(kind, "__call__", spy)
    row = (*other, "w11 w22 " * 2_000_000)
    (tokens,) = blueprint.prepare(np.array([row] if other else row, dtype=object), 256)
    assert (tokens[0].tolist(), bool(lengths)) == (expected, True)
