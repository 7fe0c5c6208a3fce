"""A batch as a tree has the losses and gradients that Transformers gives its rows one at a time."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ll_pretrain.models.language import LanguageModel, own_log_probabilities
from ll_pretrain.models.resolver import find_language_model
from ll_pretrain.models.speedups.shared_prefixes import Tree, remembering, sharing_prefixes
from ll_pretrain.models.windows import Window, Windows
from ll_pretrain.testing.models import tiny_language_model


def batch(rows):
    windows = [Window(np.array(ids), np.arange(len(ids)) >= len(ids) // 2) for ids in rows]
    return Windows(0, np.array(windows), np.zeros(len(rows), int))


ROWS = batch([[1, 7, 8, 9, 10, 11, 12, 2], [1, 7, 8, 20, 2], [1, 7, 8, 20, 2], [5, 6, 7], [1, 7, 8, 9]])


@given(st.lists(st.lists(st.integers(0, 2), min_size=2, max_size=5), min_size=1, max_size=6))
def test_a_node_sees_its_own_row_and_no_prefix_is_held_twice(rows):
    tree = Tree()
    for window in batch(rows).inputs:
        tree.add(window)
    tokens, positions, attends = tree.layout()
    assert len(tokens) == len({tuple(ids[:end]) for ids in rows for end in range(1, len(ids))})
    for ids, path in zip(rows, tree.paths, strict=True):
        for place, node in enumerate(path):
            assert positions[node] == place and tokens[attends[node]].tolist() == ids[: place + 1]


@pytest.mark.parametrize(
    ("kind", "settings", "shares"),
    [("llama", {}, True), ("gpt2", {}, True), ("mistral", {"sliding_window": 4}, False), ("bloom", {}, False)],
)
def test_the_losses_and_gradients_are_the_nets_own(tmp_path, kind, settings, shares):
    model = LanguageModel(
        find_language_model(tiny_language_model(tmp_path, kind, **settings)).build("pretrained", 0, 0)
    )
    model.eval()
    own = []
    for window in ROWS.inputs:
        log_q = own_log_probabilities(model.encoder.net, window, model.device)
        own.append(-log_q[np.arange(window.tokens), window.ids[window.scored]].sum())
    sharing = sharing_prefixes(model)
    (found,) = sharing.sums([ROWS])
    assert (sharing.encoder.longest_row >= 8) == shares
    torch.testing.assert_close(found, torch.stack(own), atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(sum(losses), list(model.parameters())) for losses in (found, own)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_a_teacher_reads_each_window_once(llama):
    teacher = remembering(LanguageModel(find_language_model(llama).build("pretrained", 0, 0)))
    passes = []
    teacher.encoder.net.base_model.register_forward_hook(lambda *_: passes.append(1))
    first = teacher.encoder([ROWS.inputs], teacher.device)
    assert torch.equal(teacher.encoder([ROWS.inputs[1:]], teacher.device), first[ROWS.inputs[0].tokens :])
    assert len(passes) == 1
