"""Data files over the item limit are refused without being parsed to the end."""

import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.errors import UserError
from runner.limits import ITEMS
from runner.tables import read_rows

# Ending -> the start of a file, one item, and a malformed end.
FORMS = {
    "csv": ("id,q\n", "1,a\n", '2,"open\n'),
    "tsv": ("id\tq\n", "1\ta\n", "2\tb\tc\n"),
    "jsonl": ("", '{"q": "a"}\n', "{oops\n"),
    "json": ("[", '{"q": "a"}, ', "oops"),
}


@pytest.mark.parametrize("ending", FORMS)
def test_a_fault_past_the_limit_is_never_reached(project, ending):
    start, item, end = FORMS[ending]
    project.write(f"t.{ending}", start + item * (ITEMS + 1) + end)
    project.pipeline({"a": {"for_each": {"file": f"t.{ending}"}, "prompt": "{{ item }}"}})
    assert f"t.{ending} has over 100,000 items" in project.cli("plan", "pipeline=p", code=2).err


@pytest.mark.parametrize("ending", FORMS)
def test_a_refusal_takes_little_more_memory_than_the_text(tmp_path, ending):
    start, item, end = FORMS[ending]
    path = tmp_path / f"t.{ending}"
    path.write_text(start + item * 500_000 + end)
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match="over 20,000 items"):
            read_rows(path, most=20_000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * path.stat().st_size


def assert_exact_limit(path):
    items = read_rows(path)
    assert read_rows(path, most=len(items)) == items
    with pytest.raises(UserError, match=f"over {len(items) - 1} items"):
        read_rows(path, most=len(items) - 1)


@given(
    st.sampled_from(["id,q", ",q"]),
    st.sampled_from(["", "March results\n\n", "sep=,\n"]),
    st.lists(st.sampled_from(["1,a", "x,b", "7,", "", ",", '2,"two\nlines"', "HEADER"]), max_size=8),
)
def test_only_items_of_a_csv_count_towards_the_limit(tmp_path_factory, header, above, lines):
    path = tmp_path_factory.getbasetemp() / "t.csv"
    path.write_text(above + "\n".join(["HEADER", "0,a", "0,b", *lines]).replace("HEADER", header))
    assert_exact_limit(path)


VALUES = st.recursive(st.none() | st.integers() | st.text('a,]"\n'), lambda inner: st.lists(inner, max_size=3))


@given(st.lists(VALUES, min_size=2, max_size=6), st.sampled_from([None, 2]))
def test_only_outer_values_of_json_count_towards_the_limit(tmp_path_factory, values, indent):
    texts = {"t.json": json.dumps(values, indent=indent), "t.jsonl": "\n\n".join(map(json.dumps, values))}
    for name, text in texts.items():
        path = tmp_path_factory.getbasetemp() / name
        path.write_text(text)
        assert_exact_limit(path)
