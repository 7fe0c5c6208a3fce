"""The figures that an experiment draws for itself can be read on a phone, with the published runs."""

import pytest
from helpers import ROOT
from legibility import faults
from notebook_cells import definitions

import ll_pretrain as llp
from ll_pretrain.papers import mehta

pytestmark = pytest.mark.filterwarnings("error:constrained_layout not applied")


@pytest.fixture(scope="module")
def nets():
    return llp.load_results(ROOT / "outputs/lstm-vs-cnn").cells("model")


def test_the_curves_of_one_order(nets):
    figure = definitions("lstm-vs-cnn").plot_task_curves(nets, "trec > subj > sst5 > cola")
    assert faults(figure) == []
    assert [ax.get_title() for ax in figure.axes] == [
        "trec (accuracy)",
        "subj (accuracy)",
        "sst5 (accuracy)",
        "cola (mcc)",
    ]


def test_all_the_orders(nets):
    figure = definitions("task-order").plot_orders(nets["lstm"], {"trec > subj > sst5 > cola": 0.78})
    assert faults(figure) == []
    assert len(figure.axes[0].get_yticklabels()) == 24


def test_the_costs_of_all_the_remedies():
    remedies = definitions("remedies")
    on_texts = mehta.by_benchmark(llp.load_results(ROOT / "outputs/remedies"))["5-dataset-open"]
    figure = remedies.plot_costs(remedies.by_remedy(on_texts))
    assert faults(figure) == []
    assert len(figure.legends[0].get_texts()) == len(remedies.REMEDIES)
