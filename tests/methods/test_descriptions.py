"""A method describes itself, and everything else reads that."""

from dataclasses import dataclass

import pytest
from helpers import IMAGES, ROOT, image_study

import ll_pretrain as llp
from ll_pretrain.methods.registry import METHODS, describe
from ll_pretrain.store.stages import Store


@pytest.mark.parametrize("name", METHODS)
def test_a_built_in_method_is_found_by_its_name_and_has_words_that_fit_a_sentence(name):
    kind, described = METHODS[name], describe(name)
    assert kind().label == described.name == name
    assert described.summary[0].islower() and not described.summary.endswith(".")
    assert [describe(other).title for other in METHODS].count(described.title) == 1


def test_every_built_in_method_has_its_row_in_the_manual():
    manual = (ROOT / "docs/methods.md").read_text(encoding="utf-8")
    assert [name for name in METHODS if f'`"{name}"`' not in manual] == []


def test_a_label_gives_the_name_and_the_settings():
    described = describe(llp.ERACE(per_class=7).label)
    assert (described.name, described.title, described.settings) == ("er-ace", "ER-ACE", {"per_class": "7"})


@pytest.mark.parametrize(("label", "name"), [("mine(k=(1, 2))", "mine"), ("EWC", "EWC"), ("a (b", "a "), ("", "")])
def test_a_user_s_method_is_known_by_its_name_alone(label, name):
    described = describe(label)
    assert (described.name, described.title, described.summary, described.built_in) == (name, name, "", False)


def test_only_an_ewc_of_fixed_strength_is_advised_to_scale_itself():
    advised = [
        label
        for label in ("ewc", "ewc(rows=5)", "ewc(strength=1)", "lwf(strength=0)", "mine")
        if "scales itself" in describe(label).advice
    ]
    assert advised == ["ewc(strength=1)"]


def test_a_subclass_inherits_what_its_parent_needs_and_keeps_but_not_its_name():
    @dataclass
    class Mine(llp.ERACE):
        about = "a user's own attribute"

    assert (Mine(2).label, Mine.keeps, Mine.needs) == ("mine(per_class=2)", "rows", ("logits",))


def test_a_user_s_method_can_refuse_a_study_before_any_training():
    class Choosy(llp.Method):
        def check(self, arm, tasks):
            raise llp.UserError(f"not {arm.heads} heads at {arm.recipe.lr} on {len(tasks)} tasks")

    with pytest.raises(llp.UserError, match=r"not per-task heads at 0\.1 on 2 tasks"):
        image_study(IMAGES[:2], method=["finetune", Choosy()])
    assert not Store().folder.exists()
