"""The rule by which an answer matches a reference, on cases that were worked by its definition."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ll_pretrain.deployed.matching import matches

OTHERS = ["Rome", "Australia", "carbon dioxide", "7", "Jupiter", "oxygen", "B"]


def is_match(answer, *accepted, prompt="", others=OTHERS):
    references = [accepted, *([other] for other in others)]
    return matches([answer] + [""] * len(others), references, [prompt] + [""] * len(others))[0] == 1


@pytest.mark.parametrize(
    ("answer", "reference", "expected"),
    [
        ("The capital of France is **Paris**.", "paris", True),
        ("A Parisian would know.", "Paris", False),
        ("It is Paris, which is larger than Rome.", "Paris", True),
        ("Paris or Rome", "Paris", False),
        ("1. Rome\n2. Paris", "Paris", False),
        ("Pacific Ocean", "the Pacific", True),
        ("It was Shakespeare's.", "Shakespeare", True),
        ("It is non-toxic.", "toxic", False),
        ("card_arrival", "card", False),
        ("Use C++.", "C", False),
        ("It is 15.", "5", False),
        ("It is 5.2", "5", False),
        ("It is -5.", "5", False),
        ("It is 1,000.", "1000", True),
        ("5.", "5", True),
        ("It is carbon dioxide.", "carbon", False),
        ("A dog, I think.", "A", False),
        ("The answer is A.", "A", True),
        ("A or B", "A", False),
        ("The answer is A because it melts.", "A", True),
        ("Option A seems right.", "A", True),
        ("It is a dog.", "A", False),
        ("Vitamin A helps.", "vitamin A", True),
        ("It is A Tale of Two Cities.", "a tale of two cities", True),
        ("12. That is it.", "12", True),
        ("1. Cats\n2. Dogs", "2", False),
        ("1. Cats", "1", False),
        ("It costs $18.00.", "18", True),
        ("It costs $2.50.", "2.5", True),
        ("It is 100.0", "1", False),
        ("Version 1.0.3", "1", False),
        ("It is .5", "5", False),
        ("It is .5", "0.5", True),
        ("It is \u22125", "5", False),
        ("It is \u22125", "-5", True),
        ("It is 3-5.", "5", False),
        ("It is 10km.", "10", True),
        ("It is 10km.", "10 km", True),
        ("The 1990s.", "1990", False),
        ("It is _Paris_.", "Paris", True),
        ("Washington DC", "Washington, D.C.", True),
        ("By J. K. Rowling.", "J.K. Rowling", True),
        ("Let us see.", "U.S.", False),
        ("us", "U.S.", False),
        ("It is the U.S.", "us", False),
        ("Let us see.", "US", False),
        ("It is the US.", "U.S.", True),
        ("It is the U.S.", "US", True),
        ("it is in the us", "U.S.", True),
        ("us", "US", True),
        ("The U.S. Army did.", "us army", True),
        ("I do not know who it is.", "W.H.O.", False),
        ("I do not know who it is.", "IT", False),
        ("The WHO says so.", "W.H.O.", True),
        ("I am not sure.", "a.m.", False),
        ("At 5am.", "5 a.m.", True),
        ("At 5 A.M.", "5 AM", True),
        ("At 5am.", "5", True),
        ("NO, it is not.", "no", True),
        ("the usa", "U.S.A.", True),
        ("3.10", "3.1", False),
        ("3.1", "3.10", False),
        ("It came with Python 3.10.", "3.1", False),
        ("It came with Python 3.10.", "3.10", True),
        ("Version 3.10, which costs $5.", "3.1", False),
        ("It is 3.10 km.", "3.1", True),
        ("It is 3.1", "$3.10", True),
        ("It is 3.100", "3.1", True),
        ("It came with Python 3.0.", "3", True),
        ("It is C. A dog barks.", "C", True),
        ('{"intent": "paris"}', "Paris", False),
        ('```json\n{"intent": "paris", "cut', "Paris", False),
        ("\u9996\u90fd\u662f\u5317\u4eac\u3002", "\u5317\u4eac", True),
        ("<think>Paris?</think> Lyon", "Paris", False),
        ("+", "+", True),
        ("", "+", False),
        ('```json\n{ "b": [1], "a": "x" }\n```', '{"a": "x", "b": [1]}', True),
        ('{"a": "x", "b": 2}', '{"a": "x"}', False),
        ('Here: {"a": "x"}', '{"a": "x"}', False),
        ('{"a": true}', '{"a": 1}', False),
        ("a: x", '{"a": "x"}', False),
    ],
)
def test_cases(answer, reference, expected):
    assert is_match(answer, reference) == expected


def test_any_accepted_answer_will_do_and_none_is_a_rival():
    assert is_match("It has eight (8) legs.", "8", "eight")
    assert np.isnan(matches(["8"], [[]], [""])).all()


def test_the_questions_own_words_are_no_rivals_unless_it_offers_a_choice():
    assert is_match("Canberra, Australia", "Canberra", prompt="What is the capital of Australia?")
    choice = {"prompt": "Is it positive or negative?", "others": ["negative"]}
    assert is_match("It is positive.", "positive", **choice)
    assert not is_match("It may be positive. It may also be negative.", "positive", **choice)


def test_an_object_may_hold_the_key_if_the_prompt_asks_for_json():
    assert is_match('{"city": "Paris"}', "Paris", prompt="Name the capital of France, in JSON.")


@given(st.integers(-9999, 9999), st.integers(2, 5))
def test_a_number_matches_by_its_value(hundredths, places):
    answer = f"It is {hundredths / 100:,.{places}f}."
    assert is_match(answer, f"{hundredths / 100:g}", others=[], prompt="How much is it?")
    assert not is_match(answer, f"{hundredths / 10 or 1:g}", others=[], prompt="How much is it?")


@given(st.integers(0, 20), st.integers(0, 99), st.integers(0, 99))
def test_a_version_matches_only_itself(major, minor, other):
    assert is_match(f"It came with Python {major}.{minor}.", f"{major}.{other}", others=[]) == (minor == other)


KEYS = st.lists(st.from_regex(r"k[a-z]{2,6}", fullmatch=True), min_size=2, max_size=8, unique=True)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(KEYS, st.sampled_from([", ", " or ", "\n", ". Perhaps it is "]))
def test_each_key_matches_in_a_sentence_and_a_list_of_all_matches_none(keys, between):
    references, prompts = [[key] for key in keys], [""] * len(keys)
    assert matches([f"It is {key.upper()}!" for key in keys], references, prompts).all()
    assert not matches([between.join(keys)] * len(keys), references, prompts).any()


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.dictionaries(st.text("abc "), st.integers() | st.text("xyz{")))
def test_json_matches_however_it_is_spelled(value):
    assert is_match(json.dumps(dict(reversed(value.items())), indent=2), json.dumps(value))
