"""The `report` pipeline's statistics, on tables as people keep them."""

import csv
import statistics
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import artifact, statuses

from runner.errors import UserError
from runner.project import SHIPPED

sys.path.append(str(SHIPPED))  # as for a `call` task
from pipelines.evalstats import summarise


@pytest.fixture(scope="module")
def summary(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")

    def summary(text, **options):
        Path(folder, "results.csv").write_text(text, encoding="utf-8")
        return summarise(folder, "results.csv", **options)

    return summary


def means(found):
    return {name: {group: each["mean"] for group, each in groups.items()} for name, groups in found["measures"].items()}


def column(*cells):
    return "model;value\n" + "".join(f"a;{cell}\n" for cell in cells)


def test_the_samples_figures_agree_with_scipy(summary):
    text = (SHIPPED / "pipelines/data/eval_results.csv").read_text(encoding="utf-8")
    found = summary(text)
    assert (found["rows"], found["group_by"]) == (72, "model")
    assert list(found["measures"]) == ["score", "latency_s", "cost_usd"]
    for measure, groups in found["measures"].items():
        for group, figures in groups.items():
            values = [
                float(r[measure]) for r in csv.DictReader(text.splitlines()) if r["model"] == group and r[measure]
            ]
            assert figures["n"] == len(values)
            assert figures["mean"] == pytest.approx(statistics.mean(values))
            assert figures["median"] == pytest.approx(statistics.median(values))
            assert figures["margin"] == pytest.approx(stats.sem(values) * stats.t.ppf(0.975, len(values) - 1), rel=1e-3)


@pytest.mark.parametrize("count", [2, 3, 10, 11, 30, 1000])
def test_the_margin_is_students_at_any_size(summary, count):
    margin = summary(column(*range(count)))["measures"]["value"]["a"]["margin"]
    assert margin == pytest.approx(stats.sem(range(count)) * stats.t.ppf(0.975, count - 1), rel=1e-3)


@given(
    st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=5),
    st.sampled_from([("", "."), (",", "."), ("", ","), (".", ","), ("\u00a0", ","), ("'", ".")]),
    st.sampled_from(["{}", "${}", "{} €", "{}元", "{} ms"]),
)
def test_figures_mean_the_same_in_any_countrys_spelling(summary, cents, marks, form):
    spelled = str.maketrans({",": marks[0], ".": marks[1]})
    found = summary(column(*(form.format(f"{each / 100:,.2f}".translate(spelled)) for each in cents)))
    assert means(found)["value"]["a"] == pytest.approx(statistics.mean(cents) / 100)


@pytest.mark.parametrize(
    ("cells", "mean"),
    [
        (["50%", "100 %"], 0.75),
        (["１２", "−2"], 5),
        (["(3.5)", "1.5e1"], 5.75),
        (["PASS", "fail", "通过", "TRUE"], 0.75),
        (["1", "n/a", "", "-", "3"], 2),
        (["1,234", "0,5"], 0.867),
        (["1,234", "0.5"], 617.25),
    ],
)
def test_cells_as_people_type_them(summary, cells, mean):
    assert means(summary(column(*cells))) == {"value": {"a": mean}}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (column("1,234", "2,500"), "data row 1: '1,234' in the column 'value' may have a decimal comma"),
        (column("1", "2", "#DIV/0!"), "data row 3: '#DIV/0!' in the column 'value' is not a number"),
        (column("1.2 s", "900 ms"), "Use one unit"),
        (column("50%", "0.5"), "Use one unit"),
        (column("good", "bad"), "has 0 columns of numbers"),
        ("model,value\n" + "".join(f"m{n},1\n" for n in range(201)), "'model' has over 200 values"),
    ],
    ids=range(6),
)
def test_a_doubtful_figure_is_refused_not_guessed(summary, text, words):
    with pytest.raises(UserError, match=words):
        summary(text)


def test_ids_answers_and_totals_are_no_measures_and_are_said_to_be_unused(summary):
    found = summary("编号,模型,答案,得分\n1,GLM,391,1\n2,glm ,97,0\n3,GLM,4,0.5\n4,深度,5,1\n合计,,,2.5\n")
    assert means(found) == {"得分": {"GLM": 0.5, "深度": 1}}
    assert "Not used: the row '合计', the column '答案', the column '编号'." in found["tables"]


def test_a_long_table_gives_a_measure_for_each_metric(summary):
    found = summary("model,metric,value\na,accuracy,80%\na,latency,2\nb,accuracy,60%\nb,latency,4\n")
    assert means(found) == {"accuracy": {"a": 0.8, "b": 0.6}, "latency": {"a": 2, "b": 4}}


def test_the_user_can_name_what_is_compared(summary):
    text = "model,temperature,score\na|b,0.2,1\na|b,0.7,0\nc,0.2,0\n"
    found = summary(text, group_by="temperature")
    assert means(found) == {"score": {"0.2": 0.5, "0.7": 0}}
    assert "| model | a\\|b | c |" in found["tables"]
    with pytest.raises(UserError, match="Did you mean 'temperature'"):
        summary(text, group_by="temprature")


def test_the_pipeline_reports_on_a_users_file(project):
    project.write("三月 结果.csv", "模型;得分\r\n甲;0,5\r\n甲;0,7\r\n乙;0,9\r\n".encode("gbk"))
    record = project.cli("pipeline=report", "model=demo", "inputs.data=三月 结果.csv", "--json").json
    assert "| 甲 | 2 | 0 | 0.6 |" in artifact(record, "write/report.md")


def test_a_bad_table_costs_no_model_call(project, model):
    project.write("r.csv", column("1", "2", "about 3"))
    record = project.cli("pipeline=report", "inputs.data=r.csv", "--json", code=1).json
    assert "r.csv, data row 3" in record["error"]
    assert (statuses(record)["write"], model.requests) == ("skipped", [])
