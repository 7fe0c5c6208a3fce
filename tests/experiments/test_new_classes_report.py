"""The report on new classes names each arm, and says what it keeps."""

from notebook_cells import definitions

import ll_pretrain as llp
from ll_pretrain.testing.tasks import toy_vectors


def test_an_arm_is_named_by_its_method_and_coloured_by_what_it_keeps():
    notebook = definitions("new-classes")
    methods = ["finetune", "er(per_class=2)", "ncm"]
    results = llp.run_study([toy_vectors(0), toy_vectors(1)], "mlp", heads="growing", method=methods, seeds=1)
    arms = notebook.arms_of(results)
    assert {name: notebook.what_it_keeps(arm) for name, arm in arms.items()} == {
        "fine-tuning": "keeps nothing",
        "replay": "keeps old rows",
        "nearest mean": "keeps only sums",
    }
    table = notebook.arms_table(arms)
    assert list(table["old rows kept"]) == ["0", "4", "0"]
    assert list(table["bytes kept"][[0, 2]]) == ["none", "224 B"]
