"""Items from Excel, Parquet, DataFrames and patterns, and the keys that they get."""

import json
import os
from datetime import date, datetime
from decimal import Decimal
from unittest.mock import patch

import inprocess
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from openpyxl import Workbook
from pyarrow import parquet

import runner
from runner.errors import UserError
from runner.frames import frame_rows
from runner.graph.items import key_items, sample
from runner.tables import read_rows

HEADER, BODY = ["id", "题目", "answer"], [["a", "一加一", 2], ["b", "half", 0.5]]
ITEMS = [{"id": "a", "题目": "一加一", "answer": "2"}, {"id": "b", "题目": "half", "answer": "0.5"}]


def workbook(path, *sheets, change=None):
    book = Workbook()
    book.remove(book.active)
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet(f"表{number}")
        for row in rows:
            sheet.append(row)
    if change:
        change(book)
    book.save(path := path / "d.XLSX")
    return path


@pytest.mark.parametrize(
    "sheets",
    [
        [[HEADER, *BODY]],
        [[], [HEADER, *BODY], []],
        [[["March"], ["Updated:", date(2027, 1, 6)], [], HEADER, BODY[0], [], BODY[1], [" "]]],
        [[[], *([None, None, *row] for row in (HEADER, *BODY))]],
        [[[None, *HEADER], *([n, *row] for n, row in enumerate(BODY))]],
        [[[f" {title} " for title in HEADER], *BODY]],
    ],
    ids=["plain", "empty sheets", "title and gaps", "offset", "index", "spaces"],
)
def test_a_sheet_reads_the_same_however_it_was_laid_out(tmp_path, sheets):
    assert read_rows(workbook(tmp_path, *sheets)) == ITEMS


def test_cells_are_read_as_they_show(tmp_path):
    def change(book):
        book.active["C2"].number_format, book.active["D2"].number_format = "0%", "0000"
        book.active.merge_cells("A2:A3")
        book.create_sheet("lists").append(["x"])
        book["lists"].sheet_state = "hidden"

    rows = [list("abcdefg"), ["t", date(2027, 1, 6), 0.25, 7, 0.1 + 0.2, True, "    return 1\n"], [None, "x_x000D_\ny"]]
    first, second = read_rows(workbook(tmp_path, rows, change=change))
    assert list(first.values()) == ["t", "2027-01-06", "25%", "0007", "0.3", "TRUE", "    return 1\n"]
    assert list(second.values()) == ["t", "x\ny", "", "", "", "", ""]


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ([[["notes"], ["x"]], [HEADER, *BODY]], "表0, 表1 all hold data"),
        ([[HEADER, ["a", "q", "=1+1"]]], "formula in C2"),
        ([[HEADER, *BODY, ["合计", None, 2.5]]], "looks like a summary"),
        ([[["id", "score", None], [None, "mean", "sd"], ["a", 1, 2]]], "one header row"),
        ([[HEADER, *BODY, [], ["来源：教材"]]], "looks like a note"),
        ([[["a", "a"], [1, 2]]], "appears twice"),
        ([[HEADER]], "no data"),
        ([[]], "is empty"),
        ([[["n"], *([n] for n in range(300))]], "over 50 items"),
    ],
)
def test_a_sheet_that_could_be_misread_is_refused(tmp_path, sheets, message):
    with pytest.raises(UserError, match=message):
        read_rows(workbook(tmp_path, *sheets), most=50)


@pytest.mark.parametrize("name", ["d.xlsx", "d.parquet"])
@pytest.mark.parametrize(
    ("content", "message"),
    [(b"id,q\n1,2\n", "is no"), (b"", "is no"), (b"version https://git-lfs.example/spec/v1\n", "git lfs pull")],
)
def test_a_file_that_is_not_what_its_name_says_is_refused(project, name, content, message):
    with pytest.raises(UserError, match=message):
        read_rows(project.write(name, content))


def test_a_frame_and_its_parquet_file_give_the_same_plain_items(tmp_path):
    frame = pd.DataFrame(
        {
            "answer": [18, None],
            "share": np.array([0.1, np.nan], dtype="float32"),
            "day": [datetime(2027, 1, 6), None],
            "choices": [np.array(["甲", "乙"]), np.array([], dtype=str)],
            "meta": [{"n": 1}, {"n": 2}],
            "kind": pd.Categorical(["x", None]),
            "price": [Decimal("1.50"), None],
            "large": [2**60 + 1, 0],
        }
    ).rename_axis("id")
    first = {"id": 0, "answer": 18, "share": 0.1, "day": "2027-01-06", "choices": ["甲", "乙"], "meta": {"n": 1}}
    first |= {"kind": "x", "price": "1.50", "large": 2**60 + 1}
    second = dict.fromkeys(first) | {"id": 1, "choices": [], "meta": {"n": 2}, "large": 0}
    frame.to_parquet(path := tmp_path / "d.parquet")
    assert json.dumps(read_rows(path)) == json.dumps(frame_rows(frame)) == json.dumps([first, second])
    for index, wanted in (([7, 3], {"q": 1}), (["a", "b"], {"name": "a", "q": 1})):
        (frame := pd.DataFrame({"q": [1, 2]}, index=index)).to_parquet(path)
        assert read_rows(path)[0] == frame_rows(frame)[0] == wanted


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pa.table({"image": [{"bytes": b"\x89PNG"}]}), "the column 'image': it holds binary data"),
        (pa.table([[1], [2]], names=["a", "a"]), "appears twice"),
        (pa.table({"a": pa.array([], pa.int8())}), "no rows"),
        (pa.table({"a": range(51)}), "limit of 50 items"),
    ],
)
def test_a_parquet_file_that_could_be_misread_is_refused(tmp_path, table, message):
    parquet.write_table(table, tmp_path / "d.parquet")
    with pytest.raises(UserError, match=message):
        read_rows(tmp_path / "d.parquet", most=50)


@pytest.mark.parametrize(
    ("pattern", "ids"),
    [
        ("set [old]/*", ["a.md", "b", "c.txt"]),
        ("set [old]/*/", ["b"]),
        ("./set [old]/*.md", ["a"]),
        ("set [old]/**/*.md", ["a", "b/README"]),
        ("set [old]/*/README.md", ["b"]),
        ("*/*/README.md", ["set [old]/b"]),
    ],
)
def test_a_pattern_gives_peoples_files_by_the_part_that_varies(project, pattern, ids):
    for name in ("a.md", "b/README.md", "c.txt", "._a.md", "~$a.md", "a.md~", "Thumbs.db", "__MACOSX/README.md"):
        project.write(f"set [old]/{name}", "x")
    project.write("outputs/x/README.md", "x")
    project.pipeline({"a": {"for_each": {"glob": pattern}, "run": ["true"]}})
    with patch.dict(os.environ):
        items = [each.item for each in runner.run(pipeline="p", project=project.root).results]
    assert [item["id"] for item in items] == ids
    assert all((project.root / item["path"]).exists() and item["path"].endswith(item["name"]) for item in items)


@pytest.mark.parametrize(
    ("items", "starts"),
    [
        ([{"task_id": "Set/0", "q": "x"}, {"task_id": "Set/1", "q": "x"}], ["Set-0", "Set-1"]),
        ([{"task_id": 1, "q": "小明有几个苹果？"}, {"task_id": 1, "q": "Why?"}], ["小明有几个苹果-", "Why-"]),
        ([{"q": "Janet's ducks lay 16 eggs per day.", "answer": "z" * 99}], ["Janet-s-ducks-lay-16-egg-"]),
        ([{"q": "Use SECRET now"}], ["Use-mask-now-"]),
    ],
)
def test_items_without_an_id_get_keys_that_can_be_read(items, starts):
    keys = key_items(items, frozenset({"q"}), (), lambda text: text.replace("SECRET", "[mask]"))
    assert [key[:-8] if start.endswith("-") else key for key, start in zip(keys, starts, strict=True)] == starts


def test_a_sheet_is_chosen_by_name_and_plan_counts_its_items(project):
    workbook(project.root, [["notes"], ["x"]], [HEADER, *BODY])
    project.pipeline({"a": {"for_each": {"file": "d.XLSX", "sheet": "表1"}, "prompt": "{{ item.题目 }}"}})
    assert "a: 2 items a run" in inprocess.cli(project, "plan", "pipeline=p").out
    assert [each["item"] for each in project.demo()["tasks"]["a"]["results"]] == ITEMS


@pytest.mark.slow
def test_a_frame_is_an_input_as_rows_as_a_dataset_and_as_a_file(project):
    frame = pd.DataFrame({"id": ["a", "b"], "question": ["${x}, '三'?", "{{ 2 }}"], "answer": [3, None]})
    rows = [{"id": "a", "question": "${x}, '三'?", "answer": 3}, {"id": "b", "question": "{{ 2 }}", "answer": None}]
    tasks = {"a": {"for_each": "inputs.rows", "run": ["true"]}, "b": {"run": ["cat", "t.csv"]}}
    project.pipeline(tasks, inputs={"rows": [], "table": "???"}, files={"t.csv": "{{ inputs.table }}"})
    with patch.dict(os.environ):
        own = runner.run(pipeline="p", inputs={"rows": frame, "table": frame}, project=project.root)
        shipped = runner.run(pipeline="evaluate", model="demo", inputs={"dataset": frame}, project=project.root)
        with pytest.raises(UserError, match=r"inputs\.rows: a set is no data"):
            runner.run(pipeline="p", inputs={"rows": {1}}, project=project.root)
    assert [each.item for each in own.tasks["a"].results] == [each.item for each in shipped.results] == rows
    assert read_rows(project.write("t.csv", own.tasks["b"].text))[1] == {**rows[1], "answer": ""}
    assert project.cli("resume", own.id, "--json").json["id"] == own.id


@pytest.mark.parametrize("own", [{}, {"task_id": "t{}"}, {"id": "same"}])
def test_a_sample_stays_when_a_column_is_added_or_an_answer_mended(own):
    items = {
        str(n): {"topic": n % 3, "q": f"Q{n}", "a": n, **{k: v.format(n) for k, v in own.items()}} for n in range(99)
    }
    edited = {key: {**item, "a": 0, "reviewer": key} for key, item in items.items()}
    assert sample(items, 9, 0).keys() == sample(edited, 9, 0).keys() != sample(items, 9, 1).keys()
    assert len({item["topic"] for item in sample(items, 9, 0).values()}) > 1
