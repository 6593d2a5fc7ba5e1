"""Values on the command line, as people type them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from inprocess import cli, refusal, specs
from support import UserProject, prompt_of

from runner.config.build import Builder
from runner.config.overrides import quote
from runner.launch.command import Command
from runner.project_dir import ProjectDir

INPUTS = {"text": "", "count": 1, "share": 0.5, "flag": False, "names": ["a"], "table": {"a": 1, "b": 2}}
TYPED = [
    *("三月评测", "it's the café's", "a, b and c", "[draft] f(x) {y}", "C# #1", "a=b==c", "$5 ${HOME} ${oc.env:HOME}"),
    *(
        "1.10",
        "007",
        "1e3",
        "true",
        "null",
        "???",
        "{{ 7 * 7 }}",
        "C:\\new\\${x}\\",
        "two\nlines",
        " spaced ",
        "_u000041",
    ),
    *("range(1,3)", "[a,b]", 'say "hi"', "“引号”，逗号", "-m", "👩‍💻"),
]
PIECES = st.sampled_from([*"a1 ,.=#$'\"[]{}()\\:?*~+-\n中é", "${", "{{", "}}", "null", "_u"])
TEXT = st.lists(PIECES, max_size=12).map("".join)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9).map(lambda each: round(each, 6)) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "键", "b c"]), inner, max_size=2),
    max_leaves=5,
)


def declare(project):
    project.pipeline({"say": {"plugins": "none", "prompt": "<{{ inputs.text }}>"}}, inputs=INPUTS)
    return project


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """An input's value in each job. One builder serves every example, so Hydra composes once."""
    builder = Builder(ProjectDir.open(declare(UserProject(tmp_path_factory.mktemp("overrides"))).root), dry=True)

    def read(name, typed, sweep=False):
        jobs = Command.of(builder, ["pipeline=p", f"inputs.{name}={typed}"], multirun=sweep).jobs
        return [job.spec.inputs[name] for job in jobs]

    return read


@pytest.mark.parametrize("typed", TYPED)
def test_text_is_taken_as_typed(read, typed):
    assert read("text", typed) == [typed]


def test_typed_text_reaches_the_model_unchanged(project, model):
    declare(project).run(f"inputs.text={' '.join(TYPED)}")
    assert f"<{' '.join(TYPED)}>" in prompt_of(model.requests[0])


@given(TEXT.filter(lambda text: "\\," not in text and not (text[:1] in "'\"" and text[:1] == text[-1:])))
def test_any_text_outside_hydras_quotes_is_taken_as_typed(read, text):
    assert read("text", text) == [text]


@given(st.lists(TEXT, min_size=1, max_size=3))
def test_any_quoted_values_sweep_as_themselves(read, texts):
    assert read("text", ",".join(map(quote, texts)), sweep=True) == texts


@given(st.lists(DATA, max_size=3))
def test_any_data_from_python_arrives_as_it_was(read, data):
    assert read("names", quote(data)) == [data]


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        ("text", "'a, b'", "a, b"),
        ("count", "007", 7),
        ("count", "1e6", 1_000_000),
        ("share", "0.10", 0.1),
        ("share", "2", 2.0),
        ("flag", "True", True),
        ("flag", "no", False),
        ("names", "[甲,'b, c',3]", ["甲", "b, c", 3]),
        ("names", "甲, it's", ["甲", "it's"]),
        ("names", "[it's,f(x)]", ["it's", "f(x)"]),
        ("names", "one", ["one"]),
        ("table", '{"键": [1]}', {"键": [1]}),
        ("table", "{a:3}", {"a": 3}),
    ],
)
def test_an_input_takes_the_type_of_its_default(read, name, typed, value):
    assert repr(read(name, typed)) == repr([value])


@pytest.mark.parametrize(
    ("name", "typed", "values"),
    [
        ("text", "甲, it's,1.10", ["甲", "it's", "1.10"]),
        ("text", "'a,b',c\\,d", ["a,b", "c,d"]),
        ("text", "甲，乙", ["甲，乙"]),
        ("text", "choice(甲,乙)", ["甲", "乙"]),
        ("count", "range(1,4)", [1, 2, 3]),
        ("names", "[a,b],[c]", [["a", "b"], ["c"]]),
    ],
)
def test_under_m_commas_and_hydras_functions_sweep(read, name, typed, values):
    assert read(name, typed, sweep=True) == values


def test_groups_sweep_by_glob_and_settings_take_hydras_forms(project):
    arguments = [
        "persona=glob([ana*,ass*])",
        "model.id=1.10",
        "model.temperature=0.20",
        "budget.time=1h30m",
        "inputs.table.a=5",
    ]
    found = specs(declare(project), *arguments, "+own=7", "pipeline.tasks.say.retries=${own}", sweep=True)
    assert [spec.choices["persona"] for spec in found] == ["analyst", "assistant"]
    model, spec = found[0].agent("say").model, found[0]
    assert (model.id, model.temperature, spec.settings.budget.time) == ("1.10", 0.2, 5400)
    assert (spec.inputs["table"], spec.pipeline.tasks["say"].retries) == ({"a": 5, "b": 2}, 7)


def test_hydras_own_flags_take_the_same_values(project):
    assert "text: it's 三月, $5" in cli(declare(project), "pipeline=p", "inputs.text=it's 三月, $5", "--cfg", "job").out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["inputs.count=many"], "inputs.count takes a whole number, not 'many'"),
        (["inputs.share=0,5"], "inputs.share takes a number"),
        (["inputs.txet=x"], "Did you mean 'text'?"),
        (["text=x"], "write inputs.text"),
        (["inputs.text=two", "words"], "quotes around a value that has spaces"),
        (["inputs.text＝三月"], "not '＝'"),
        (["inputs.text=\udcb0"], "is not UTF-8"),
        (["pipelines/mine.yaml"], "write pipeline=mine"),
        (["persona=analyst,critic"], "add -m"),
        (["model.id=" + "[" * 3000 + "]" * 3000], "deeper than the limit of 30"),
        (["-m", "inputs.count=range(1000000000)"], "over 10,000 runs"),
        (["-m", "inputs.count=range(0)"], "no values to sweep over"),
    ],
)
def test_a_mistake_on_the_command_line_is_named(project, arguments, words):
    assert words in refusal(declare(project), *arguments)
