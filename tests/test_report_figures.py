"""The `report` pipeline's score `figures`."""

import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runner.project_dir import SHIPPED

sys.path.append(str(SHIPPED))  # as for a `call` task
from benchmarks.figures import CHINESE, ENGLISH, SAMPLE
from pipelines.evalstats import summarise
from pipelines.reportcheck import figures


@pytest.fixture(scope="module")
def scorer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("figures")

    def scorer(table):
        (folder / "results.csv").write_text(table, encoding="utf-8")
        data = summarise(folder, "results.csv")

        def score(report=data["tables"]):
            (folder / "report.md").write_text(report, encoding="utf-8")
            return figures(folder, "report.md", data["tables"], data["measures"], "Release 7.5")

        return score

    return scorer


@pytest.fixture(scope="module")
def score(scorer):
    return scorer(SAMPLE.read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    "report",
    [
        ENGLISH,
        CHINESE,
        "atlas-large erreicht 0,82, borealis 0,789.",
        "# Release 7.5, 2031-03-17\n## 5.7 Results\n17. It scores 0.82 (95% CI), see Table 19 [18].\n15、第17名",
        "It scores 0.82.\n## Next steps\n- Run 500 more cases.\n### Later\n- And 700.",
    ],
)
def test_a_true_report_scores_one(score, report):
    assert score(report) == {"score": 1, "passed": True, "reason": ""}


@pytest.mark.parametrize(
    ("claim", "figure"),
    [
        ("atlas-large scores 0.873.", "0.873"),
        ("atlas-large 得分为 ８９.１％。", "89.1%"),
        ("得分为百分之八十九", "百分之八十九"),
        ("atlas-large leads atlas-small by 0.35.", "0.35"),
        ("atlas-large is 7x as slow as borealis.", "7"),
        ("atlas-large and atlas-small take 2.238 s.", "2.238"),
        ("It scores -0.82.", "-0.82"),
        ("## Next steps\n## Caveats\nThere are 500 rows.", "500"),
    ],
)
def test_a_figure_that_is_not_borne_out_is_listed(score, claim, figure):
    reason = f"1 of 4 figures are not in the statistics: {figure}"
    assert score(f"0.8225, 0.5629, 0.7892\n{claim}") == {"score": 0.75, "passed": False, "reason": reason}


@pytest.mark.parametrize("report", ["All is well.", "1. Good\n2. Better", "We compared 3 models on 72 rows."])
def test_a_report_with_no_result_scores_zero(score, report):
    assert score(report) == {"score": 0, "reason": "the report gives no figure from the statistics"}


def test_names_are_no_figures_and_a_long_ranking_counts_in_full(scorer):
    score = scorer("model,elo\n" + "".join(f"Llama {n}.1 70B,{9000 - 7.25 * n}\n" for n in range(300)))
    assert score("Llama 280.1 70B is ranked 281 with 6970.")["score"] == 1
    assert score("Llama 280.1 70B has 6975.")["score"] == 0


CELLS = st.builds("{}e{}".format, st.integers(-99999, 99999), st.integers(-9, 4))


@settings(max_examples=25)
@given(st.lists(CELLS, min_size=4, max_size=8), st.sampled_from([2, 8]))
def test_the_statistics_bear_themselves_out(scorer, values, groups):
    rows = "".join(f"模型 {n % groups},{value}\n" for n, value in enumerate(values))
    assert scorer(f"model,score\n{rows}")()["score"] == 1
