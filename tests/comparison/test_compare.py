"""`compare`, and what a sweep prints and leaves."""

import csv
import io
from html.parser import HTMLParser
from pathlib import Path

import pytest
from inprocess import cli
from scipy import stats
from support import UserProject, prompt_of

import runner
from runner.comparison.gate import findings
from runner.mock_model.messages import Reply

HOSTILE = "</pre><script>alert(1)</script><img src=x onerror=alert(1)>"
ITEMS = list(range(1, 11))
# What each persona answers. The score is the answer; a word cannot be scored.
ANSWERS = {
    "analyst": {item: item * 10 for item in ITEMS},
    "critic": {item: item * 10 + 3 + item**2 / 100 for item in ITEMS},
    "executive": {item: item * 10 + (-1) ** item * item / 7 for item in ITEMS},
}


def new_project(root):
    project = UserProject(root)
    project.write("conf/config.yaml", {"mlflow": {"enabled": False}})
    return project


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    project = new_project(tmp_path_factory.mktemp("swept"))
    task = {
        "for_each": ITEMS,
        "plugins": "none",
        "prompt": "{{ item }}",
        "scores": {"points": {"expr": "text | float"}},
    }
    script = [
        {"when": f"persona == '{persona}'", "text": f"{{{{ {list(own.values())}[item - 1] }}}}"}
        for persona, own in ANSWERS.items()
    ]
    project.pipeline({"ask": task}, {"ask": script})
    price = "model.price={input:1,output:2}"
    project.done = project.cli("-m", "pipeline=p", "model=demo", price, "persona=analyst,critic,executive", "repeats=2")
    return project


def arms_in(comparison):
    return {arm["name"]: arm for arm in comparison["arms"]}


def test_a_sweep_ends_with_its_verdict(swept):
    assert "Against analyst, critic is better on points (+3.4)" in swept.done.out
    assert "do not tell executive from analyst" in swept.done.out
    assert swept.cli("compare").out == swept.done.out


def test_repeats_are_interleaved_and_no_arm_always_leads(swept):
    names = [run["name"] for run in swept.cli("runs", "last", "--json").json]
    assert names == ["analyst #1", "critic #1", "executive #1", "critic #2", "executive #2", "analyst #2"]


def test_figures_are_paired_by_item_and_corrected_for_the_arms(swept):
    arms = arms_in(swept.cli("compare", "last", "--json").json)
    values = {name: list(own.values()) for name, own in ANSWERS.items()}
    for name in ("critic", "executive"):
        # Two repeats of ten items are ten observations, not twenty.
        expected, found = stats.ttest_rel(values[name], values["analyst"]), arms[name]["differences"]["score/points"]
        assert (found["low"], found["high"]) == pytest.approx(expected.confidence_interval(0.975))
        assert found["p_adjusted"] == pytest.approx(min(1, 2 * expected.pvalue)) and found["paired"]
        own = arms[name]["measures"]["score/points"]
        assert (own["low"], own["high"]) == pytest.approx(stats.ttest_1samp(values[name], 0).confidence_interval())
        assert (own["n"], own["items"]) == (2, 10)
    assert [arm["verdict"] for arm in arms.values()] == [None, "better", "inconclusive"]
    assert arms["executive"]["differences"]["score/points"]["items_needed"] > 10


def test_the_gate_fails_on_a_regression_only(swept):
    assert "passes" in swept.cli("compare", "--gate").err
    assert "analyst: points is worse" in swept.cli("compare", "--gate", "--baseline", "persona=critic", code=1).err
    assert "critic: points is worse" in swept.cli("compare", "--gate", "--lower-is-better=points", code=1).err
    assert "executive: points may be worse" in swept.cli("compare", "--tolerance=0.1", code=1).err
    assert "another arm" in swept.cli("compare", "last.0", "--gate", code=2).err


def test_the_page_cannot_replace_a_folder(swept):
    assert "conf/comparison.html" in cli(swept, "compare", "--html", "conf", code=2).err


def test_single_runs_with_one_config_are_repeats_unless_all_have_it(swept):
    pooled = runner.compare("last.1", "last.0", "last.3", "last.5", project=swept.root)
    assert [(arm.name, len(arm.runs), arm.verdict) for arm in pooled.arms] == [
        ("critic", 2, None),
        ("analyst", 2, "worse"),
    ]
    apart = runner.compare("last.0", "last.5", project=swept.root)
    assert [[arm.name] for arm in apart.arms] == [arm.runs for arm in apart.arms] and len(apart.arms) == 2


@pytest.mark.parametrize(
    ("runs", "options", "message"),
    [
        (["last", "last.0"], {}, "named twice"),
        (["nothing"], {}, "no run 'nothing'"),
        (["last"], {"baseline": "critik"}, "Did you mean 'critic'"),
        (["last"], {"lower_is_better": ["point"]}, "Did you mean 'points'"),
    ],
)
def test_bad_usage_names_its_cause(swept, runs, options, message):
    with pytest.raises(runner.UserError, match=message):
        runner.compare(*runs, **options, project=swept.root)


def test_failed_and_unscored_runs_stay_in_the_figures(project, model):
    scores = {"right": {"expr": "{'yes': 1, 'no': 0}[text]"}}
    project.pipeline({"a": {"prompt": "{{ inputs.arm }}", "plugins": "none", "scores": scores}}, inputs={"arm": ""})
    replies = {"steady": ["yes"] * 5, "failing": ["yes", 400, 400, 400, 400], "vague": ["yes", *["?"] * 4]}

    def reply(request):
        said = replies[prompt_of(request).strip()].pop()
        return Reply(fault=said) if said == 400 else Reply(said)

    model.reply = reply
    done = project.cli("-m", "pipeline=p", "inputs.arm=steady,failing,vague", "repeats=5", code=1)
    arms = {arm.name: arm for arm in runner.compare(project=project.root).arms}
    failing, vague = (arms[name].measures["score/right"] for name in ("failing", "vague"))
    assert (failing.n, failing.failed, failing.mean, arms["failing"].measures["success"].mean) == (5, 4, 0.2, 0.2)
    assert (vague.n, vague.unscored, arms["vague"].verdict) == (5, 4, "inconclusive")
    assert "right has 4 unscored" in done.out and all(run in done.out for run in arms["failing"].failed)
    assert "vague: right" in project.cli("compare", "--gate", code=1).err


def test_cost_is_at_list_prices_and_a_cache_hit_does_not_make_an_arm_cheaper(project):
    tasks = {
        "shared": {"prompt": "x", "persona": "judge", "plugins": "none"},
        "own": {"prompt": "y", "plugins": "none"},
    }
    project.pipeline(tasks, {"*": [{"text": "ok", "usage": {"input": 1000, "output": 0}}]})
    always_half = "model.price={input:1,output:1,off_peak:{factor:0.5,weekday_peak_hours_utc:[]}}"
    project.demo("-m", "persona=analyst,critic", always_half)
    arms = runner.compare(project=project.root).arms
    assert [arm.measures["cost"].mean for arm in arms] == pytest.approx([0.002, 0.002])
    assert sorted(arm.billed_usd for arm in arms) == pytest.approx([0.0005, 0.001])


def test_two_sweeps_of_one_config_gate_a_change_in_the_code(project):
    project.pipeline(
        {"a": {"run": ["cat", "mark"], "scores": {"ok": {"contains": "good"}}}}, files={"mark": "mark.txt"}
    )
    sweeps = []
    for mark in ("good", "bad"):
        project.write("mark.txt", mark)
        sweeps.append(runner.run_many(pipeline="p", repeats=4, project=project.root)[0].sweep)
    done = project.cli("compare", *sweeps, "--gate", "--html", "out/page.html", code=1)
    assert f"{sweeps[1]}: ok is worse than in {sweeps[0]}" in done.err
    assert "file mark.txt" in (project.root / "out/page.html").read_text()
    assert "too few runs" in project.cli("compare", *(f"{sweep}.0" for sweep in sweeps), "--gate", code=1).err


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes |= dict(attrs).keys()

    def handle_data(self, data):
        self.text += data


def test_text_stays_text_in_the_page_and_the_spreadsheet(project):
    task = {"prompt": "{{ inputs.name }}", "outputs": ["out.md"], "scores": {"对": {"contains": HOSTILE + '"'}}}
    steps = [{"tool": "write", "args": {"file_path": "out.md", "content": f"文件 {HOSTILE}"}}, {"text": HOSTILE}]
    project.pipeline({"a": task}, {"a": steps}, inputs={"name": ""})
    names = ["=1+1", "@SUM(A1)", "-2", "<b>粗</b>"]
    records = project.demo("-m", f"inputs.name={','.join(names)}")
    folder = Path(records[0]["dir"]).with_name(records[0]["sweep"])

    page = Page(folder / "comparison.html")
    assert not page.tags & {"script", "img", "b", "link"} and not page.attributes & {"src", "href", "onerror"}
    assert page.text.count(HOSTILE) >= 8 and f"文件 {HOSTILE}" in page.text and "inputs.name" in page.text
    assert "svg" in page.tags and all(name in page.text for name in names)
    rows = list(csv.DictReader(io.StringIO(project.cli("compare", "--csv").out.removeprefix("\ufeff"))))
    assert rows == list(csv.DictReader(io.StringIO((folder / "comparison.csv").read_text(encoding="utf-8-sig"))))
    assert {row["arm"] for row in rows} == {"'=1+1", "'@SUM(A1)", "'-2", "<b>粗</b>"}
    assert {row["baseline"] for row in rows} == {"'=1+1"} and rows[0]["measure"] == "score/对"


def test_runs_that_differ_in_knowledge_or_budget_are_different_arms(project):
    project.write("conf/knowledge/k.yaml", {"sources": "a.md"})
    project.write("a.md", "A")
    project.write("b.md", "B")
    project.pipeline({"t": {"prompt": "x", "plugins": "none", "context": {"knowledge": "k"}}})
    runs = project.demo("-m", "knowledge.k.sources=a.md,b.md", "budget.tokens=70001,70002")
    ids = [run["id"] for run in runs]
    assert [arm.runs for arm in runner.compare(*ids, project=project.root).arms] == [[each] for each in ids]


def test_the_gate_fails_when_the_baseline_is_unfinished(swept):
    comparison = runner.compare("last", project=swept.root)
    comparison.base.unfinished = ["a run"]
    assert [each for each in findings(comparison, None) if each.problem] == [("analyst", "1 runs", "did not finish")]
