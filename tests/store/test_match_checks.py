"""Reading `match`, and grouping the queries that share a filter."""

import numpy as np
import pandas as pd
import pytest

from kdstore import InputError
from kdstore.store.validation import match

SETTINGS = {"columns": {}, "axes": ["x"], "id_type": "int", "label_type": "text"}
FIELDS = {"a": frozenset({"number", "bool", "text", "date"})}


def operands(given, count):
    """What each query's first condition compares with."""
    groups, found = match.groups(match.columns(given, None, count), SETTINGS, FIELDS, False)
    return [found[group] and found[group][0].operands[0] for group in groups]


def test_queries_share_a_group_only_if_their_values_filter_alike():
    one, true = ("number", (1,)), ("bool", (True,))
    given = {"a": [1, True, "1", None, np.nan, 1]}
    assert operands(given, 6) == [one, true, ("text", ("1",)), None, None, one]
    assert operands({"a": 1, "label": ["b", None]}, 2) == [one, None]
    assert operands({"a": pd.array([1, None], "Int64")}, 2) == [one, None]
    assert operands({"a": []}, 0) == []
    groups, found = match.groups({"label": ["b", "c", "b"]}, SETTINGS, FIELDS, False)
    assert (groups.tolist(), len(found)) == ([0, 1, 0], 2)


def test_values_are_spelled_as_the_field_stores_them():
    narrow = np.array([0.1, np.nan], np.float32)
    assert operands({"a": narrow}, 2) == [("number", (0.1,)), None]
    assert operands({"value": narrow}, 2) == [("number", (float(narrow[0]),)), None]
    days = np.array(["2025-01-31", "NaT"], "datetime64[D]")
    assert operands({"a": days}, 2) == [("date", ("2025-01-31",)), None]


def test_a_name_takes_a_column_of_the_queries():
    table = pd.DataFrame({"x": [0, 1], "a": ["b", None]})
    assert match.columns("a", table, 2) == {"a": ["b", None]}
    assert match.columns(["a"], {"x": 0, "a": "b"}, 1) == {"a": ["b"]}
    with pytest.raises(InputError, match="no column 'b'"):
        match.columns("b", table, 2)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("a", "not a table"),
        (7, "match is a dict"),
        ({}, "names no field"),
        ({"a": [1]}, "one for each"),
        ({"a": [[1], [2]]}, "one number, text"),
        ({"b": [None, None]}, "never seen"),
    ],
)
def test_a_bad_match_is_refused(given, cause):
    with pytest.raises(InputError, match=cause):
        operands(given, 2)
