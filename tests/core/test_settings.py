"""A setting is accepted just where a plain comparison says so, and comes back as plain Python."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pytest
from annotated_types import Le
from hypothesis import given
from hypothesis import strategies as st

from ll_pretrain import UserError
from ll_pretrain.core.calls import as_call, called_name, called_with
from ll_pretrain.core.settings import Count, Flag, NonNegative, Positive, Share, WholeNumber, check, check_fields

VALUES = st.integers(-3, 12) | st.floats() | st.floats(0, 1) | st.booleans() | st.sampled_from(["3", "", None, [1]])


def is_number(value):
    return type(value) in (int, float) and math.isfinite(value)


RULES = {
    "count": (Count, lambda value: type(value) is int and value >= 1),
    "whole number": (WholeNumber, lambda value: type(value) is int and value >= 0),
    "at most ten": (Annotated[Count, Le(10)], lambda value: type(value) is int and 1 <= value <= 10),
    "positive": (Positive, lambda value: is_number(value) and value > 0),
    "optional": (NonNegative | None, lambda value: value is None or (is_number(value) and value >= 0)),
    "share": (Share, lambda value: is_number(value) and 0 <= value < 1),
    "flag": (Flag, lambda value: type(value) is bool),
}


@pytest.mark.parametrize("name", RULES)
@given(value=VALUES)
def test_a_value_passes_unchanged_or_is_refused_by_name(name, value):
    kind, is_allowed = RULES[name]
    if is_allowed(value):
        assert check("size", value, kind) == value
    else:
        with pytest.raises(UserError, match=r"^size (must be|can be at most) .*, not "):
            check("size", value, kind)


@pytest.mark.parametrize("one", [1, 1.0, np.int64(1), np.float32(1), np.float64(1)])
def test_every_way_to_write_a_rate_gives_one_value(one):
    assert repr(check("lr", one, Positive)) == "1.0"


def test_a_field_without_bounds_is_left_alone():
    @dataclass
    class Settings:
        rows: Count
        own: int

    settings = Settings(np.int64(2), "anything")
    check_fields(settings)
    assert (type(settings.rows), settings.own) == (int, "anything")


@given(st.dictionaries(st.sampled_from(["a", "rows", "per_class"]), st.sampled_from(["1", "(2, 3)", "owner/name"])))
def test_a_call_is_read_as_it_was_written(settings):
    call = as_call("er-ace", settings)
    assert (called_name(call), called_with(call)) == ("er-ace", settings)
