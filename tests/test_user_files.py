"""Pipelines, data, skills and .env as people save them."""

import csv
import io
import json
import os
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st
from inprocess import cli, refusal, specs

from runner import limits
from runner.errors import UserError
from runner.project_dir import ProjectDir
from runner.tables import parse_csv, read_rows
from runner.text import decode
from runner.yamlfile import parse_yaml

SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "gbk": lambda text: text.encode("gbk"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "blank-lines": lambda text: f"\n\n{text}\n\n".encode(),
}
ITEMS = [{"id": "a", "问题": "一天有多少秒, 精确地说", "points": "1.5"}, {"id": "b", "问题": "你好", "points": "2"}]
TABLE = 'id,问题,points\na,"一天有多少秒, 精确地说",1.5\nb,你好,2\n'


def rows(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_rows(tmp_path / name)


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_every_kind_of_file_reads_the_same_however_it_was_saved(project, save):
    project.write("pipelines/p.yaml", save("tasks:\n  写报告:\n    prompt_file: p.md\n    skills: [my_report]\n"))
    project.write("p.md", save("写一份\n三月的报告\n"))
    project.write(".dsh/skills/s/SKILL.md", save("---\nname: my_report\ndescription: 写报告时使用\n---\n先写结论\n"))
    project.write(".env", save("# 备注\nGREETING=你好世界\n"))
    [spec] = specs(project)
    [skill] = spec.agent("写报告").skills.values()
    assert spec.pipeline.tasks["写报告"].prompt.strip() == "写一份\n三月的报告"
    assert (skill.name, skill.description, skill.body) == ("my_report", "写报告时使用", "先写结论")
    assert rows(project.root, "t.csv", save(TABLE)) == ITEMS
    assert rows(project.root, "t.json", save(json.dumps(ITEMS, ensure_ascii=False, indent=1))) == ITEMS
    assert rows(project.root, "t.jsonl", save("\n".join(json.dumps(i, ensure_ascii=False) for i in ITEMS))) == ITEMS
    with patch.dict(os.environ):
        ProjectDir.open(project.root)
        assert os.environ["GREETING"] == "你好世界"


def test_a_run_fans_out_over_a_table_from_a_chinese_excel(project):
    project.write("题目.csv", "三月题目;;\r\n\r\nid;问题;points\r\na;一天有多少秒;1,5\r\n;;\r\n".encode("gbk"))
    project.pipeline({"say": {"for_each": {"file": "题目.csv"}, "run": ["echo", "{{ item.问题 }} {{ item.points }}"]}})
    assert [(r["key"], r["text"]) for r in project.demo()["tasks"]["say"]["results"]] == [("a", "一天有多少秒 1,5")]


@given(st.text(st.characters(codec="utf-8", exclude_categories=["Cc"], exclude_characters="\ufeff"), min_size=1))
def test_utf8_is_never_taken_for_another_encoding(text):
    assert decode(text.encode(), "file") == text


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("gbk", ["否", "男", "代码", "通义千问", "朱镕基", "繁體中文", "张·三——好", "好——很好"]),
        ("cp1252", ["José Müller", "Un café très serré, à 3 €", "20 ° “warm”", "café", "±0.1", "5 €"]),
        ("cp1252", ["Müller", "São Paulo", "it’s", "°C", "informações úteis"]),
        ("big5", ["繁體中文", "臺灣", "測試結果", "陳大文"]),
        ("shift_jis", ["日本語", "テスト", "東京都", "評価の結果"]),
    ],
)
def test_one_label_among_many_figures_tells_the_encoding(encoding, labels):
    for text in ("atlas,0.5\n" * rows + f"{label},0.4\n" for label in labels for rows in (0, 300)):
        assert decode(text.encode(encoding), "file") == text
    for text in (f"{label},0.4\n" * 300 for label in labels):
        assert decode(text.encode(encoding), "file") == text


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")), st.sampled_from(["utf-8", "utf-16"]))
def test_unicode_with_control_characters_or_a_byte_order_mark_is_read_back(text, encoding):
    assert decode(f"\ufeff{text}".encode(encoding.replace("16", "16-le")), "file") == text
    assert decode(text.encode(), "file") == text


@pytest.mark.parametrize(
    "text",
    [
        TABLE.replace(",", ";").replace("; ", ", "),
        TABLE.replace(",", "\t").replace("\t ", ", "),
        "sep=,\n" + TABLE,
        "March results\n\n" + TABLE,
        "March results,,\n,,\n" + TABLE + ",,\n",
        TABLE.replace("\n", ",,\n"),
        TABLE.replace("id,问题,points", " id , 问题, points"),
        TABLE.replace("\nb", "\nid,问题,points\nb"),
        "," + TABLE.replace("\na", "\n0,a").replace("\nb", "\n1,b"),
    ],
    ids="semicolons tabs sep title padded-title empty-columns spaces joined index".split(),  # noqa: SIM905
)
def test_a_table_reads_the_same_however_it_was_laid_out(tmp_path, text):
    assert rows(tmp_path, "t.csv", text) == ITEMS


CELL = st.text('ab1 ,;\t|"\n中', min_size=1, max_size=8).map(lambda text: f"x{text}y")


@given(st.lists(st.tuples(CELL, CELL, CELL), min_size=1, max_size=6), st.sampled_from(",;\t"), st.sampled_from([0, 1]))
def test_what_a_spreadsheet_writes_is_read_back(table, delimiter, quoting):
    written = io.StringIO()
    csv.writer(written, delimiter=delimiter, quoting=quoting, lineterminator="\n").writerows([tuple("abc"), *table])
    assert parse_csv(written.getvalue(), "t.csv") == [dict(zip("abc", row, strict=True)) for row in table]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("t.csv", "", "is empty"),
        ("t.csv", "id,q\n", "a header and no data"),
        ("t.csv", "id,q,q\n1,2,3\n", "line 1: the column 'q' appears twice"),
        ("t.csv", "id,q\n1,a\n2,b, c\n3,d\n", "line 3: this row does not fit"),
        ("t.csv", 'id,q\n1,"open\n2,b\n', "line 2: a quote is out of place"),
        ("t.csv", TABLE + "合计,,3.5\n", "'合计', looks like a summary"),
        ("t.csv", TABLE.replace("\na", "\n,,分\na"), "looks like units"),
        ("t.csv", f"```csv\n{TABLE}```\n", "Markdown fence"),
        ("t.csv", b"PK\x03\x04\x14\x00\x00\x00\x08\x00\xff\xfe\x81", "not a text file"),
        ("t.xls", "x", "Save it as .csv"),
        ("t.json", '{"a": 1}', "must hold a JSON list"),
        ("t.json", '{"a": 1}\n{"a": 2}', "name the file .jsonl"),
        ("t.json", "[" * 100_000, "nested too deeply"),
        ("t.jsonl", '{"a": 1}\n\n{"a": 2,}', "line 3: not one whole JSON value"),
        ("t.jsonl", '{"a": 1, "a": 2}', "the key 'a' appears twice"),
        ("t.jsonl", '[{"a": 1}]', "Name the file .json"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_doubtful_table_is_refused_with_its_cause(project, name, content, words):
    project.write(name, content if isinstance(content, bytes) else content.encode())
    project.pipeline({"a": {"for_each": {"file": name}, "prompt": "{{ item }}"}})
    said = refusal(project)
    assert f"tasks.a: for_each.file: {name}" in said
    assert words in said


def test_jsonl_keeps_line_separators_in_text_and_reads_nan_as_null(tmp_path):
    assert rows(tmp_path, "t.jsonl", '{"a": "x\u2028y", "b": NaN}\n') == [{"a": "x\u2028y", "b": None}]


def test_plain_yaml_values_stay_what_they_look_like():
    read = parse_yaml("[off, no, 21:00, 007, 2026-03-14, 1.5, 1e-3, 12, true, null] #12 values", "file")
    assert read == ["off", "no", "21:00", "007", "2026-03-14", 1.5, 0.001, 12, True, None]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("tasks:\n  a: {prompt: x}\n  a: {prompt: y}\n", "line 3: the key 'a' is also on line 2"),
        ("tasks:\n\ta: {prompt: x}\n", "not tabs"),
        ("tasks：\n  a:\n    prompt: x\n", "not '：'"),
        ("```yaml\ntasks: {}\n```\n", "Markdown fence"),
        ("tasks:\n  a:\n    prompt: {{ inputs.x }}\n", "line 3: put quotes around"),
        ("tasks:\n  a:\n    prompt: Say: hello\n", "line 3: not valid YAML"),
        ("tasks:\n  甲:\n    prompt: 修复 issue #12 today\n", "line 3: YAML would drop the text from '#12'"),
        ('files: {a: "C:\\Users\\me"}\n', "single quotes"),
        ("tasks: {}\n---\ntasks: {}\n", "one document"),
        ("tasks: !!python/object/apply:os.getcwd []\n", "not valid YAML"),
        ("description: !!binary aGk=\n", "line 1: not valid YAML"),
        ("- a\n", "must hold keys and values"),
    ],
)
def test_a_mistake_in_yaml_is_named(project, text, words):
    project.write("pipelines/p.yaml", text.encode())
    said = refusal(project)
    assert "pipelines/p.yaml" in said
    assert words in said


def aliases(first, levels):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(levels))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (lambda: "#" * (limits.CONFIG_BYTES + 1), "over the limit of 5 MB"),
        (lambda: aliases("[]", 30), "over 200,000 values once aliases are expanded"),
        (lambda: aliases("x" * 100_000, 2), "5 MB once aliases are expanded"),
        (lambda: "- " * 100_000, "deeper than the limit of 50"),
        (lambda: "a: &a [*a]", "deeper than the limit of 50"),
        (lambda: "tasks:\n" + "".join(f"  t{n}: x\n" for n in range(limits.TASKS + 1)), "1 to 5,000 tasks"),
    ],
    ids=["size", "aliases", "long-aliases", "depth", "loop", "tasks"],
)
def test_a_pipeline_past_a_limit_is_refused(project, text, words):
    project.write("pipelines/p.yaml", text().encode())
    assert words in refusal(project)


def test_data_past_a_limit_is_refused(project):
    project.pipeline({"a": {"for_each": {"file": "t.json"}, "prompt": "{{ item }}"}})
    path = project.write("t.json", json.dumps([0] * (limits.ITEMS + 1)))
    assert "over 100,000 items" in refusal(project)
    path.write_text("[0" + "\n" * (limits.DATA_LINES + 1) + "]")
    assert "over 2,000,000 lines" in refusal(project)
    os.truncate(path, limits.DATA_BYTES + 1)
    with pytest.raises(UserError, match="over the limit of 200 MB"):
        read_rows(path)


def test_dotenv_takes_shell_forms_and_yields_to_the_environment(project):
    project.write(".env", "export A_ONE=1\nA_TWO = 'two words' # note\nA_SET=file\nA_EMPTY=\nA_BOTH=${A_ONE}0\n")
    with patch.dict(os.environ, A_SET="shell"):
        ProjectDir.open(project.root)
        found = {name: value for name, value in os.environ.items() if name.startswith("A_")}
        assert found == {"A_ONE": "1", "A_TWO": "two words", "A_SET": "shell", "A_BOTH": "10"}
        project.write(".env", "A_ONE=edited\n")
        ProjectDir.open(project.root)
        assert (os.environ["A_ONE"], os.environ.get("A_TWO")) == ("edited", None)


@pytest.mark.parametrize(
    "line", ["KEY: sk-secret", "set KEY=sk-secret", "KEY＝sk-secret", 'KEY="sk-secret', "sk-secret"]
)
def test_a_bad_dotenv_line_is_named_and_not_shown(project, line):
    project.write(".env", f"A=1\n\n{line}\n")
    said = cli(project, "plan", code=2).err
    assert ".env, line 3" in said
    assert "sk-secret" not in said


@pytest.mark.parametrize(
    ("text", "name", "description"),
    [
        (
            "---\nname: a_b\ndescription: Use when: it's #1\nargument-hint: [a] [b]\n---\nBody",
            "a_b",
            "Use when: it's #1",
        ),
        ("---\ndescription: Use when:\n  two lines\nmetadata:\n  a: b\n---\nBody", "folder", "Use when: two lines"),
        ("--- \ndescription: >\n  Folded: text\n---\nBody", "folder", "Folded: text"),
        ("# Only a title\nBody", "folder", "Only a title"),
    ],
)
def test_skills_that_other_tools_accept_are_read(project, text, name, description):
    project.write(".agents/skills/topic/folder/skill.md", text)
    project.pipeline({"a": {"prompt": "x", "skills": [name]}})
    [skill] = specs(project)[0].agent("a").skills.values()
    assert (skill.name, skill.description) == (name, description)
    assert skill.body.endswith("Body")


@pytest.mark.parametrize(
    ("path", "text", "words"),
    [
        ("x/SKILL.md", "---\nname: x\n---\n", "has no instructions"),
        ("x/SKILL.md", "---\nname: x\nBody", "front matter never ends"),
        ("x/SKILL.md", "---\ndescription: a: b\nname: x\nname: y\n---\nBody", "line 4: the key 'name'"),
        ("x.md", "---\nname: x\n---\nBody", "Move it to x/SKILL.md"),
    ],
)
def test_a_broken_skill_is_never_dropped_silently(project, path, text, words):
    project.write(f".dsh/skills/{path}", text)
    assert words in cli(project, "skills", "list", code=2).err
