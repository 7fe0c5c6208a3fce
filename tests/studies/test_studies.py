from pathlib import Path

import pytest
from helpers import IMAGES, TEXTS, image_study, text_study

import ll_pretrain as llp
from ll_pretrain.store.stages import Store
from ll_pretrain.testing.tasks import toy_images


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "resnet81"}, "'resnet81'.*no timm or torchvision net.*Did you mean"),
        ({"model": "./nowhere"}, "no such folder"),
        ({"model": lambda width: None}, "missing a required argument"),
        ({"tasks": TEXTS, "image_size": None}, "must turn a list of texts"),
        ({"device": "gpu"}, "Did you mean 'cuda'"),
        ({"seed": 1}, "Did you mean 'seeds'"),
        ({"learning_rate": 1}, "Did you mean 'lr'"),
        ({"store": Path(__file__, "store")}, "Cannot write to"),
        ({"model": 3}, "A model is a name"),
        ({"method": ["finetune", "ewk"]}, "Did you mean 'ewc'"),
        ({"method": "ewc(strenght=1)"}, "Did you mean 'strength'"),
        ({"method": "ewc(strength=-1)"}, "at least 0"),
        ({"method": ["er", "er"]}, "more than once"),
        ({"init": "pre-trained"}, "Did you mean 'pretrained'"),
        ({"epoch": 2}, "Did you mean 'epochs'"),
        ({"epochs": [1, 0]}, "epochs must be a whole number"),
        ({"lr": "fast"}, "lr must be a number"),
        ({"lr": []}, "empty list"),
        ({"device": "tpu"}, "Unknown device"),
        ({"device": "cuda"}, "no device 'cuda'"),
        ({"precision": "fp8"}, "Unknown precision"),
        ({"seeds": 0}, "seeds must be a whole number of at least 1"),
        ({"seeds": []}, "empty list"),
        ({"seeds": [1, 1]}, "more than once"),
        ({"max_length": 64}, "does not apply to image"),
        ({"batch_size": 1}, "BatchNorm"),
        ({"orders": [["patterns 0", "patterns 9"]]}, "Unknown task"),
        ({"tasks": []}, "The tasks must be"),
        ({"tasks": "split-digitz"}, "Did you mean 'split-digits'"),
        ({"tasks": [IMAGES[0], TEXTS[0]]}, "cannot read the text task"),
        ({"tasks": TEXTS, "model": "resnet18"}, "image model 'resnet18' cannot read the text task"),
        ({"tasks": [IMAGES[0], toy_images(1, classes=3)], "heads": "shared"}, "same labels"),
    ],
)
def test_bad_input_is_refused_before_any_training(arguments, message):
    with pytest.raises(llp.UserError, match=message):
        image_study(**arguments)
    assert not Store().folder.exists()


def test_a_length_beyond_the_model_s_is_refused_before_any_training(bert):
    with pytest.raises(llp.UserError, match="max_length must be between"):
        text_study(bert, max_length=[64, 4096])
    assert not Store().folder.exists()


def test_a_list_is_an_axis_and_results_concatenate():
    grid = image_study(lr=[0.1, 0.01], seeds=2)
    joined = image_study(lr=0.1, seeds=2) + image_study(lr=0.01, seeds=[1]) + image_study(lr=0.01, seeds=[2])
    assert grid.summary()[["lr", "n"]].to_numpy().tolist() == [[0.1, 2], [0.01, 2]]
    assert joined.summary().equals(grid.summary())


def test_the_seed_is_the_unit_when_orders_are_crossed():
    results = image_study(orders="all", seeds=2)
    assert (len(results.runs), results.summary()["n"].item(), len(results.summary(by="order"))) == (12, 2, 6)
    assert results.summary()["accuracy_sd"].item() == pytest.approx(
        results.runs.groupby("seed")["accuracy"].mean().std()
    )


def test_metrics_exist_after_every_stage():
    assert image_study().summary(stage=2).equals(image_study(IMAGES[:2]).summary())


@pytest.mark.parametrize("kind", ["curves", "matrices", "metrics"])
def test_plots_draw_the_scores(kind):
    results = image_study(seeds=2, epochs=2)
    ax, first = (
        results.plot(kind).axes[0],
        100 * results.scores.query("eval_position == 1").groupby("stage")["score"].mean(),
    )
    drawn = {
        "curves": lambda: (ax.lines[0].get_ydata(), first),
        "matrices": lambda: (ax.images[0].get_array()[:, 0], first),
        "metrics": lambda: (ax.lines[0].get_xdata(), 100 * results.runs["forgetting"]),
    }[kind]()
    assert list(drawn[0]) == pytest.approx(list(drawn[1]))


def test_progress_shows_a_time_estimate(monkeypatch, capsys):
    monkeypatch.setenv("LL_PRETRAIN_PROGRESS", "text")
    image_study()
    shown = capsys.readouterr().err
    assert "12/12" in shown
    assert "<00:00" in shown


def test_studies_of_different_tasks_are_not_averaged_together():
    with pytest.raises(llp.UserError, match="different tasks"):
        image_study(IMAGES[:2]) + image_study(IMAGES[2:])
    with pytest.raises(llp.UserError, match="more than once"):
        image_study([llp.benchmark("split-digits", length=2), llp.benchmark("split-digits")])
    named = [llp.Benchmark(name, lambda seed, k=k: IMAGES[k : k + 2]) for name, k in [("a", 0), ("b", 2)]]
    assert list(sum(map(image_study, named)).summary()["benchmark"]) == ["a", "b"]


def test_select_takes_what_run_study_took():
    assert list(image_study(method=["finetune", llp.ER(2)]).select(method=llp.ER(2)).runs["method"]) == [
        "er(per_class=2)"
    ]
