import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from duality.plots.labels import shorten_labels

PREFIX = "Customer segment of the whole "


@pytest.mark.parametrize(
    "labels, expected",
    [
        (["short", "a" * 40], ["short", "a" * 27 + "…"]),
        ([f"{PREFIX}north", f"{PREFIX}south"], ["Customer segm…north", "Customer segm…south"]),
        ([1.0, 0.1234561, 0.1234562], ["1", "0.1234561", "0.1234562"]),
        (["a b", "a\tb"], ["a b", r"a\tb"]),
    ],
)
def test_shortened_labels(labels, expected):
    assert shorten_labels(labels) == expected


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(
    st.sets(st.lists(st.sampled_from([PREFIX, "a", "b", " ", "a" * 30]), max_size=5).map("".join))
)
def test_distinct_labels_stay_distinct(labels):
    assert len(set(shorten_labels(labels))) == len(labels)
