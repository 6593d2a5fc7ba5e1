"""The `report` pipeline's statistics, on tables as people keep them."""

import csv
import json
import math
import statistics
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import artifact, statuses

from runner.errors import UserError
from runner.limits import OUTPUT_BYTES
from runner.project_dir import SHIPPED

sys.path.append(str(SHIPPED))  # as for a `call` task
from pipelines.evalstats import summarise


@pytest.fixture(scope="module")
def summary(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")

    def summary(text, **options):
        Path(folder, "results.csv").write_text(text, encoding="utf-8")
        found = summarise(folder, "results.csv", **options)
        return found | {"stats.md": Path(folder, "stats.md").read_text(encoding="utf-8")}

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
        ("model,value\n" + "".join(f"m{n},1\nm{n},0\n" for n in range(201)), "'model' has over 200 values"),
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
    assert "| 甲 | 2 | 0 | 0.6 |" in artifact(record, "write/report.md") and record["scores"]["figures"] == 1


def test_a_bad_table_costs_no_model_call(project, model):
    project.write("r.csv", column("1", "2", "about 3"))
    record = project.cli("pipeline=report", "inputs.data=r.csv", "--json", code=1).json
    assert "r.csv, data row 3" in record["error"]
    assert (statuses(record)["write"], model.requests) == ("skipped", [])


Z = stats.norm.ppf(0.975)
BOARD = """\
,win_rate,standard_error,n_wins,n_total,mode,avg_length,length_controlled_winrate,lc_standard_error
cedar,61.0,1.5,490,800,community,1500,66.0,0.2
atlas,70.0,1.0,560,800,verified,2100,64.0,0.3
dune,20.0,1.0,160,800,verified,900,,
birch,68.0,1.2,544,800,community,1900,65.8,0.4
"""


def figures(found, measure, key):
    return {name: each[key] for name, each in found["measures"][measure].items()}


def test_a_leaderboard_is_ranked_with_its_stated_errors(summary):
    found = summary(BOARD)
    assert (found["rows"], found["group_by"]) == (4, "name")
    assert list(found["measures"]) == ["win_rate", "avg_length", "length_controlled_winrate"]
    assert figures(found, "win_rate", "rank") == {"atlas": 1, "birch": 2, "cedar": 3, "dune": 4}
    t = stats.t.ppf(0.975, 799)
    assert figures(found, "win_rate", "margin")["cedar"] == pytest.approx(1.5 * t, rel=1e-4)
    assert figures(found, "length_controlled_winrate", "margin")["cedar"] == pytest.approx(0.2 * t, rel=1e-4)
    assert figures(found, "avg_length", "margin")["cedar"] is None
    for words in (
        "Cannot be told from the leader, 'atlas': 'birch'.",
        "'standard_error' is taken to be that of 'win_rate'",
        "the column 'n_wins' (a count)",
        "No value: 'dune'.",
    ):
        assert words in found["stats.md"] and words in found["tables"]


def test_the_pipeline_reports_on_a_leaderboard(project):
    project.write("board.csv", BOARD)
    args = ["pipeline=report", "model=demo", "inputs.data=board.csv", "inputs.lower_is_better=[avg_length]", "--json"]
    report = artifact(record := project.cli(*args).json, "write/report.md")
    assert record["scores"]["figures"] == 1
    assert "atlas ranks first on win_rate (70), and 1 more cannot be told from it" in report
    assert "dune ranks first on avg_length (900)." in report


@pytest.mark.parametrize("title", ["", "model", "Model Name", "Unnamed: 0", "team", "模型", "Recogniser"])
def test_thousands_of_entries_are_all_in_the_file_and_few_in_the_prompt(summary, title):
    found = summary(f"{title},kind,acc\n" + "".join(f"m{n},k{n % 3},{n}\n" for n in range(3000)))
    assert "| 1 | m2999 | 2999 |" in found["tables"] and len(found["tables"]) < 10_000
    assert "| 3000 | m0 | 0 |" in found["stats.md"]


def test_a_wide_and_long_leaderboard_fits_a_prompt_and_the_tasks_data(summary):
    rows = [["model", *(f"set{n}" for n in range(80))], *([f"{n}{'x' * 150}", *[n] * 80] for n in range(1000))]
    found = summary("\n".join(",".join(map(str, row)) for row in rows))
    assert found.pop("stats.md").count("\n| 1000 | 0x") == len(found["measures"]) == 80
    assert len(found["tables"]) < 50_000 and len(json.dumps(found)) < OUTPUT_BYTES


T5 = stats.t.ppf(0.975, 4)


@pytest.mark.parametrize(
    ("titles", "cells", "margin"),
    [
        ("acc,stderr", "0.8,0.01", 0.01 * Z),
        ("acc,f1,acc_stderr", "0.8,0.7,0.01", 0.01 * Z),
        ("acc,acc_norm,acc_norm_stderr,acc_stderr", "0.8,0.7,0.05,0.01", 0.01 * Z),
        ('"acc,none",f1,"acc_stderr,none"', "0.8,0.7,0.01", 0.01 * Z),
        ("acc,params,Std. Error", "0.8,7,0.01", 0.01 * Z),
        ("准确率,延迟,准确率标准误", "0.8,3,0.01", 0.01 * Z),
        ("得分,标准差,样本数", "0.8,0.1,5", 0.1 * T5 / 5**0.5),
        ("acc_mean,f1_mean,acc_std,n_seeds", "0.8,0.7,0.1,5", 0.1 * T5 / 5**0.5),
        ("acc,acc_var,n", "0.8,0.01,5", 0.1 * T5 / 5**0.5),
        ("acc,se,n", '0.8,0.01,"12,000"', 0.01 * Z),
        ("acc,sd", "0.8,0.1", None),
        ("acc,95% CI", "0.8,±0.02", 0.02),
        ("acc,ci90", "0.8,0.02", 0.02 * Z / stats.norm.ppf(0.95)),
        ("acc,cost,ci_lower,ci_upper", "0.8,3,0.77,0.81", 0.02),
        ("acc,cost,rating_q025,rating_q975", "0.8,3,0.77,0.81", 0.02),
        ("得分,置信下限,置信上限", "0.8,0.77,0.81", 0.02),
        ("acc,acc+,acc-", "0.8,0.01,0.03", 0.02),
        ("acc,CI", '0.8,"(-0.03, +0.01)"', 0.02),
        ("acc,95% CI", "0.8,+0.01/-0.03", 0.02),
        ("acc,rank_stylectrl,95_pct_ci", "0.8,1,+0.01/-0.03", 0.02),
        ("acc,is_moe,se", "0.8,TRUE,0.01", 0.01 * Z),
        ("acc,95% CI", "0.8,0.77-0.81", 0.02),
        ("acc", '"0.8 [0.77, 0.81]"', 0.02),
        ("acc", "0.8 ± 0.02", 0.02),
        ("acc", '"0,8 +/- 0,02"', 0.02),
        ("acc", "80 ± 2%", 0.02),
        ("acc (SE)", "0.8 (0.01)", 0.01 * Z),
        ("acc (mean ± std),n", "0.8±0.1,5", 0.1 * T5 / 5**0.5),
        ("acc,se", "80%,1%", 0.01 * Z),
        ("acc,se (%)", "80%,1", 0.01 * Z),
    ],
)
def test_an_uncertainty_is_read_however_it_is_stated(summary, titles, cells, margin):
    measures = summary(f"model,{titles}\na,{cells}\nb,{cells}\n")["measures"]
    first, *others = (entries["a"] for entries in measures.values())
    assert (first["mean"], first["rank"]) == (0.8, 1)
    assert first["margin"] == (margin and pytest.approx(margin, rel=1e-3))
    assert all(other["mean"] in (0.7, 3, 7) for other in others)


@pytest.mark.parametrize(
    ("titles", "cells", "words"),
    [
        ("acc,f1,stderr", "0.8,0.7,0.01", "'stderr' may belong to any of 'acc', 'f1'"),
        ("acc,bleu_stderr", "0.8,0.01", "'bleu_stderr' names no measure"),
        ("acc,se", "80%,1.2", "not written in the same unit"),
        ("acc,se", "0.8,-0.1", "it has negative values"),
        ("acc,lower,upper", "0.8,0.1,0.2", "do not lie between its bounds"),
        ("acc,sd,n_runs,n_items", "0.8,0.1,3,500", "Any of 'n_runs', 'n_items' may be the sample size"),
        ("acc,acc_err", "0.8,0.01", "'acc_err' is ranked as a measure, but may be an uncertainty"),
    ],
)
def test_a_doubtful_uncertainty_gives_no_margin_and_is_explained(summary, titles, cells, words):
    found = summary(f"model,{titles}\na,{cells}\nb,{cells}\n")
    assert words in found["stats.md"]
    assert {each["margin"] for entries in found["measures"].values() for each in entries.values()} == {None}


def test_what_is_assumed_about_a_margin_or_a_direction_is_said(summary):
    text = summary("model,Jena\na,9 ± 1\nb,2 ± 1\nc,3 ± 1\n")["stats.md"]
    assert "does not say whether that is a standard deviation" in text
    assert "If lower is better, this holds instead: Cannot be told from the leader, 'b': 'c'." in text


@pytest.mark.parametrize("title", ["high_school", "MBPP+", "sem_eval", "top1_err", "mean_rank", "n_tokens", "p95"])
def test_a_measure_that_resembles_an_uncertainty_stays_a_measure(summary, title):
    found = summary(f"model,top1,{title}\na,90,10\nb,80,20\n")
    assert list(found["measures"]) == ["top1", title] and "uncertainty" not in found["stats.md"]


@pytest.mark.parametrize(
    ("title", "leader"),
    [
        *((title, "low") for title in ["latency_ms", "Cost ($)", "error rate", "Avg. WER", "平均耗时", "drift ↓"]),
        *((title, "high") for title in ["accuracy", "tokens per second", "准确率", "time saved ↑", "drift"]),
    ],
)
def test_the_title_says_which_end_leads(summary, title, leader):
    assert figures(summary(f"model,{title}\nlow,1\nhigh,2\n"), title, "rank")[leader] == 1


def test_a_misspelt_lower_is_better_is_refused(summary):
    with pytest.raises(UserError, match="Did you mean 'avg_length'"):
        summary(BOARD, lower_is_better=["avg_lenght"])


def test_minus_one_does_not_win_on_cost(summary):
    found = summary("model,cost\na,-1\nb,2\nc,3\n")
    assert figures(found, "cost", "rank") == {"b": 1, "c": 2, "a": None}
    assert "taken as no result" in found["stats.md"]


@given(
    st.lists(st.tuples(st.integers(0, 30), st.integers(0, 5)), min_size=2, max_size=12),
    st.sampled_from(["score", "latency"]),
)
def test_ranks_and_ties_follow_from_the_values_in_any_order(summary, results, title):
    found = summary(f"model,{title},se\n" + "".join(f"m{n},{v},{se}\n" for n, (v, se) in enumerate(results)))
    ranks = stats.rankdata([value if title == "latency" else -value for value, _ in results], method="min")
    best, best_se = max(result for result, rank in zip(results, ranks, strict=True) if rank == 1)
    for n, (value, se) in enumerate(results):
        entry = found["measures"][title][f"m{n}"]
        assert (entry["rank"], entry["near_leader"]) == (ranks[n], abs(value - best) <= Z * math.hypot(se, best_se))


@pytest.mark.parametrize(
    "units", [",%,ms", "unit,1,ms", "单位,分,毫秒", "-,(0-100),[ms]", "text,n,s", "-,%,-", ",0-100,"]
)
@pytest.mark.parametrize("rows", [["a,80,12", "b,70,15"], ["a,80,12", "a,60,10", "b,70,15"]])
def test_a_row_of_units_is_not_data(summary, units, rows):
    found = summary("\n".join(["model,score,latency", units, *rows]))
    assert (found["rows"], means(found)) == (len(rows), means(summary("\n".join(["model,score,latency", *rows]))))
    assert "the row of units" in found["stats.md"]


def test_dashes_below_the_header_do_not_rename_columns(summary):
    found = summary("model,score,latency\n,-,-\na,80,12\nb,70,15\n")
    assert (found["rows"], list(found["measures"])) == (2, ["score", "latency"])


def test_long_text_is_not_taken_for_a_figure_with_an_error(summary):
    found = summary("model,log,score\n" + "".join(f"a,{'step 12 ' * 5000}± {n},{n}\n" for n in range(3)))
    assert means(found) == {"score": {"a": 1}}


def test_a_first_row_that_failed_is_not_taken_for_units(summary):
    with pytest.raises(UserError, match="'OOM' in the column 'score' is not a number"):
        summary("model,score\na,OOM\nb,1\nc,2\n")


@pytest.mark.parametrize(
    "header",
    ["model,acc,acc,acc\n,mean,std,count", ",acc,acc,acc\n,mean,std,count\nmodel,,,", "model,acc,,\n,mean,sd,n"],
)
def test_a_second_header_row_of_statistics_is_joined(summary, header):
    found = summary(f"{header}\na,0.8,0.1,5\nb,0.7,0.1,5\n")
    assert list(found["measures"]) == ["acc mean"]
    assert figures(found, "acc mean", "margin")["a"] == pytest.approx(0.1 * T5 / 5**0.5, rel=1e-3)


@pytest.mark.parametrize(
    ("text", "leader"),
    [
        ("model,img_size,acc\na,224,1\na,384,9\nb,224,2\nc,224,3\nd,224,4\n", "a (384)"),
        ("model,model_size,sha,acc\na,S,u,1\na,L,v,9\nb,S,w,2\nb2,S,x,3\nd,S,y,4\n", "a (L)"),
        ("name,pretrained,acc\na,p,1\na,q,9\nb,r,2\nb,s,3\nc,t,4\nc,u,5\n", "a (q)"),
        ("model,acc\na,1\na,9\nb,2\nc,3\nd,4\n", "a (row 2)"),
        ("model,head,acc,se\na,mlp,1,1\na,linear,9,1\nb,mlp,2,1\nb,linear,3,1\n", "a (linear)"),
        ("Rank,Model,acc\n🥇,[a](https://example.org),9\n2,b,1\n", "a"),
    ],
)
def test_every_entry_gets_its_own_name(summary, text, leader):
    found = summary(text)
    assert list(found["measures"]) == ["acc"] and len(found["measures"]["acc"]) == found["rows"]
    assert figures(found, "acc", "rank")[leader] == 1


def test_results_with_errors_for_each_task_are_ranked_for_each_task(summary):
    found = summary("model,task,acc,acc_stderr\na,code,0.8,0.01\na,math,0.4,0.02\nb,code,0.7,0.01\nb,math,0.41,0.02\n")
    assert figures(found, "code acc", "near_leader") == {"a": True, "b": False}
    assert figures(found, "math acc", "near_leader") == {"b": True, "a": True}


def test_errors_ranks_and_sizes_are_not_averaged_over_repeats(summary):
    found = summary("model,seed,rank,acc,stderr,n\na,1,1,0.8,0.01,90\na,2,2,0.6,0.02,80\nb,1,2,0.5,0.01,90\n")
    assert means(found) == {"acc": {"a": 0.7, "b": 0.5}}
    assert "not from the errors or sizes in 'stderr', 'n'" in found["stats.md"]


@pytest.mark.parametrize("title", ["case_id", "prompt", "question", "file"])
def test_one_row_for_each_item_is_no_leaderboard(summary, title):
    found = summary(f"{title},category,score\n" + "".join(f"c{n},code,0.3\nm{n},math,0.9\n" for n in range(10)))
    assert means(found) == {"score": {"code": 0.3, "math": 0.9}}
