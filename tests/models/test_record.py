"""The record of a head's rows agrees with a plain dict, and holds rows out by the rules."""

from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ll_pretrain.data.user.digests import row_digests
from ll_pretrain.models.record import Record, read_record, record_tensors

DIGESTS = row_digests(np.array([f"row {k}" for k in range(20_000)], object))
LABELS = st.sampled_from("aaaabbbbcd")
FILES = st.lists(st.tuples(st.integers(0, 150), LABELS), min_size=1, max_size=120)
CHANGES = st.dictionaries(LABELS, LABELS | st.none(), max_size=2)


def learn(record, digests, labels):
    held = record.hold_out(digests, labels)
    return record.with_rows(digests[~held], labels[~held]).holding(digests[held]), held


def arrays(rows):
    return DIGESTS[[row for row, _ in rows]], np.array([label for _, label in rows], object)


@given(st.lists(FILES | CHANGES, max_size=6))
def test_any_history_agrees_with_a_dict_and_checks_no_row_that_trained(history):
    record, trained, held_before = Record(), {}, set()
    for step in history:
        if isinstance(step, dict):
            record = record.relabelled(step)
            trained = {digest: step.get(label, label) for digest, label in trained.items()}
            continue
        digests, labels = arrays(step)
        record, held = learn(record, digests, labels)
        assert set(digests[held]).isdisjoint([*trained, *digests[~held]])
        trained |= dict(zip(digests[~held], labels[~held], strict=True))
        counts = Counter(trained.values())
        assert all(counts[label] for label in dict(zip(digests, labels, strict=True)).values())
        assert all(counts[trained[digest]] == 1 for digest in held_before & set(digests[~held]))
        assert len(set(digests[held]) - held_before) <= len(set(digests)) / 10
        held_before = (held_before | set(digests[held])) - set(trained)
        assert len(held_before) <= (len(held_before) + len(trained)) / 10
    labels = sorted(record.labels)
    for found in (record, read_record(record_tensors(record, labels), labels)):
        assert list(found.labels_of(DIGESTS[:151])) == [trained.get(digest) for digest in DIGESTS[:151]]
        assert list(found.trained_on(DIGESTS[:151])) == [digest in trained for digest in DIGESTS[:151]]
        assert set(found.held) == held_before


@pytest.mark.parametrize("month", [9, 35, 160, 2000])
def test_a_cumulative_export_is_held_out_as_the_months_alone_are(month):
    labels = np.array(list("ab") * 10_000, object)
    alone = cumulative = Record()
    for end in range(month, 6 * month, month):
        alone, held = learn(alone, DIGESTS[end - month : end], labels[end - month : end])
        cumulative, _ = learn(cumulative, DIGESTS[:end][::-1], labels[:end][::-1])
        assert min(5, month // 10) <= held.sum() <= month // 10
    assert np.array_equal(alone.held, cumulative.held) and np.array_equal(alone.digests, cumulative.digests)


def test_large_files_are_held_out_alike_however_they_are_cut():
    labels = np.array(list("ab") * 10_000, object)
    parts = [Record().hold_out(DIGESTS[k : k + 4000], labels[:4000]) for k in range(0, 20_000, 4000)]
    whole = Record().hold_out(DIGESTS, labels)
    assert np.array_equal(np.concatenate(parts), whole) and whole.mean() == pytest.approx(1 / 12, abs=0.005)


def test_a_held_out_row_that_becomes_a_labels_only_one_is_trained_on_and_never_checked_again():
    labels = np.array(["a"] * 100, object)
    record, held = learn(Record(), DIGESTS[:100], labels)
    labels[place := held.argmax()] = "rare"
    record, again = learn(record, DIGESTS[:100], labels)
    assert list(np.flatnonzero(held != again)) == [place] and record.counts()["rare"] == 1
    labels[place] = "a"
    assert not learn(record, DIGESTS[:100], labels)[1][place]


def test_it_is_saved_in_twelve_bytes_a_row_and_refused_if_damaged():
    tensors = record_tensors(Record().with_rows(DIGESTS, np.array(["a"] * 20_000, object)), ["a"])
    assert sum(tensor.nbytes for tensor in tensors.values()) == 12 * 20_000 + 1
    for damage in [{"digests": tensors["digests"].flip(0)}, {"targets": torch.ones(20_000, dtype=torch.int32)}]:
        with pytest.raises(ValueError, match="does not fit"):
            read_record(tensors | damage, ["a"])
    assert not read_record({}, ["a"]).complete
