"""A project's config, the verbs that inspect it, and the Python API."""

import asyncio
import json
import os
import re
from unittest.mock import patch

import jsonschema
import pytest
from inprocess import cli, refusal, specs

import runner
from runner.project_dir import SHIPPED
from runner.yamlfile import read_yaml

HELLO = {"prompt": "Hello"}
COUNT = {"prompt": "Count", "schema": {"type": "object", "properties": {"total": {"type": "integer"}}}}


def table(printed):
    """The rows of a printed table, by their first cell."""
    return {cells[0]: cells[1:] for line in printed.splitlines() if (cells := re.split(r"  +", line))}


@pytest.mark.parametrize(
    ("task", "words"),
    [
        ({"promt": "x"}, ["tasks.b", "Did you mean 'prompt'?"]),
        ({**HELLO, "depends_on": "count"}, ["tasks.b", "Choose from:", "needs"]),
        ({**HELLO, "needs": "cuont"}, ["tasks.b.needs", "Did you mean 'count'?"]),
        ({**HELLO, "needs": "b"}, ["tasks.b.needs", "a cycle, b -> b"]),
        ({**HELLO, "persona": "CRITIC"}, ["tasks.b", "Did you mean 'critic'?"]),
        ({**HELLO, "model": "deepseek-caht"}, ["tasks.b", "Did you mean 'deepseek-chat'?"]),
        ({**HELLO, "skills": ["report_styl"]}, ["tasks.b", "Did you mean 'report-style'?"]),
        ({**HELLO, "timeout": "soon"}, ["tasks.b.timeout", "not a duration"]),
        ({**HELLO, "outputs": ["../x"]}, ["tasks.b.outputs", "inside the workspace"]),
        ({**HELLO, "context": ["note.md"]}, ["tasks.b", "context", "Did you mean 'notes.md'?"]),
        ({**HELLO, "context": ["~nobody-at-all/x"]}, ["tasks.b", "unknown file"]),
        ({**HELLO, "schema": {"type": "text"}}, ["tasks.b", "not valid JSON Schema"]),
        ({**HELLO, "checks": {"c": {"contain": "x"}}}, ["tasks.b.checks.c", "Did you mean 'contains'?"]),
        ({**HELLO, "run": ["true"]}, ["tasks.b", "exactly one of"]),
        ({"prompt": "{{ inputs.topik }}"}, ["tasks.b.prompt", "Did you mean 'topic'?"]),
        ({"prompt": "{{ tasks.count.data.totl }}"}, ["tasks.b.prompt", "Did you mean 'total'?"]),
        ({"prompt": "{{ topic }}"}, ["tasks.b.prompt", "write inputs.topic"]),
        ({"prompt_file": "note.md"}, ["tasks.b.prompt_file", "Did you mean 'notes.md'?"]),
        ({"run": "echo hello"}, ["tasks.b.run", "write a list"]),
        ({"call": "tools:clena"}, ["tasks.b", "Did you mean 'clean'?"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_a_mistake_in_a_pipeline_names_file_key_and_fix(project, task, words):
    project.write("notes.md", "Notes")
    project.write("tools.py", "def clean(workspace): ...")
    project.pipeline({"count": COUNT, "b": task}, inputs={"topic": "tea"})
    said = refusal(project)
    assert all(each in said for each in ["pipelines/p.yaml", *words]), said


@pytest.mark.parametrize(
    ("file", "content", "argument", "words"),
    [
        ("conf/config.yaml", {"repeat": 3}, "cache=never", "Did you mean 'repeats'?"),
        ("conf/config.yaml", {"model": "dmeo"}, "cache=never", "Did you mean 'demo'?"),
        ("conf/persona/mine.yaml", {"promt": "x"}, "persona=mine", "Did you mean 'prompt'?"),
        ("conf/model/mine.yaml", {"provider": "openai", "id": "x"}, "model=mine", "set base_url"),
        ("conf/model/mine.yaml", {"provider": "deepseek", "id": "x", "api_key_env": "sk-1"}, "model=mine", ".env"),
        ("conf/demo/p.yaml", {"helo": [{"text": "x"}]}, "model=demo", "Did you mean 'hello'?"),
    ],
)
def test_a_mistake_in_conf_names_its_file(project, file, content, argument, words):
    project.pipeline({"hello": HELLO})
    project.write(file, content)
    said = refusal(project, argument)
    assert file in said
    assert words in said


def test_a_model_without_its_key_is_refused_and_never_scripted(project):
    project.pipeline({"hello": HELLO})
    said = project.cli("pipeline=p", code=2).err
    assert "DEEPSEEK_API_KEY" in said
    assert "model=demo" in said


def test_the_command_line_beats_an_experiment_which_beats_the_projects_config(project):
    project.pipeline({"hello": HELLO})
    project.write("conf/config.yaml", {"model": "glm", "persona": "critic", "plugins": "files", "concurrency": 2})
    project.write("conf/experiment/e.yml", {"model": "openai", "persona": "analyst", "concurrency": 3})
    project.write("conf/persona/executive.yaml", {"prompt": "Mine: ${HOME} {{ x }}"})

    def chosen(*arguments):
        [spec] = specs(project, *arguments)
        return *(spec.choices[group] for group in ("model", "persona", "plugins")), spec.settings.concurrency

    assert chosen() == ("glm", "critic", "files", 2)
    assert chosen("+experiment=e") == ("openai", "analyst", "files", 3)
    assert chosen("+experiment=e", "model=demo", "concurrency=4") == ("demo", "analyst", "files", 4)
    assert specs(project, "persona=executive")[0].agent("hello").persona.prompt == "Mine: ${HOME} {{ x }}"


def test_inputs_can_be_required_and_typed(project):
    inputs = {"a": "???", "b": {"type": "int"}, "c": {"default": 2}, "d": {"type": "list", "required": False}}
    project.pipeline({"hello": HELLO}, inputs=inputs)
    assert "Add inputs.a=VALUE" in refusal(project, "inputs.b=1")
    assert specs(project, "inputs.a=1.10", "inputs.b=1")[0].inputs == {"a": "1.10", "b": 1, "c": 2, "d": None}


def test_plan_shows_who_does_what_and_leaves_nothing(project):
    before = sorted(project.root.rglob("*"))
    rows = table(cli(project, "plan", "-m", "pipeline=explain", "persona=analyst,critic", "model=glm", "repeats=2").out)
    assert rows["title"][:4] == ["prompt+session", "write", "glm (glm-5.2)", "analyst | critic"]
    assert rows["judge:judge"][2:4] == ["deepseek-chat (deepseek-flash)", "judge"]
    assert (rows["job"], rows["0"], rows["3"][1]) == (["persona", "repeat"], ["analyst", "1"], "2")
    assert sorted(project.root.rglob("*")) == before


def test_plan_shows_a_teams_members(project):
    kinds = [cells[0] for cells in table(cli(project, "plan", "pipeline=feature").out).values() if cells]
    assert kinds.count("leader") == 1
    assert "member" in kinds


def test_plan_draws_the_graph_as_mermaid(project):
    project.pipeline({"count": COUNT, "say": {"prompt": "{{ tasks.count.text }}"}})
    assert cli(project, "plan", "pipeline=p", "--mermaid").out.split() == [
        *("flowchart", "LR", 't0["count"]', 't1["say"]', "t0", "-->", "t1")
    ]


def test_init_starts_a_project_that_runs(project):
    (project.root / "conf/config.yaml").unlink()
    cli(project, "init")
    record = project.cli("model=demo", "mlflow.enabled=false", "--json").json
    assert (record["pipeline"], record["status"]) == ("hello", "succeeded")
    assert {".env", "outputs/"} <= set((project.root / ".gitignore").read_text().split())
    assert "DEEPSEEK_API_KEY=" in (project.root / ".env.example").read_text()


def test_init_keeps_what_the_user_has(project):
    project.write(".gitignore", b"mine\r\n.env")
    project.write("pipelines/hello.yml", {"tasks": {"mine": HELLO}})
    config = (project.root / "conf/config.yaml").read_bytes()
    cli(project, "init")
    cli(project, "init")
    assert "mine" in table(cli(project, "plan", "pipeline=hello").out)
    assert (project.root / "conf/config.yaml").read_bytes() == config
    ignored = (project.root / ".gitignore").read_text().split()
    assert (ignored[:2], len(ignored)) == (["mine", ".env"], len(set(ignored)))


def test_the_editors_schema_takes_every_shipped_pipeline_and_flags_a_typo(project):
    cli(project, "init")
    schema = jsonschema.Draft202012Validator(json.loads((project.root / "pipelines/pipeline.schema.json").read_text()))
    for path in [*SHIPPED.glob("pipelines/*.yaml"), project.root / "pipelines/hello.yaml"]:
        schema.validate(read_yaml(path))
    assert not schema.is_valid({"tasks": {"a": {"promt": "x"}}})


def test_doctor_passes_a_working_project(project, model):
    printed = cli(project, "doctor").out
    assert re.findall(r"^ok +(\w+)", printed, re.MULTILINE) == [
        "Python",
        "runtime",
        "sandbox",
        "key",
        "skills",
        "MLflow",
    ]
    assert model.key not in printed
    assert not model.requests


def test_doctor_reports_every_problem_at_once(project):
    project.write(".dsh/skills/empty/SKILL.md", "")
    project.write("conf/mcp/broken.yaml", {"command": "no-such-program"})
    printed = cli(project, "doctor", "model=glm", "mlflow.uri=mlruns", code=1).out
    failed = dict(re.findall(r"^FAIL ([\w ]+): (.*)", printed, re.MULTILINE))
    assert list(failed) == ["key", "skills", "MCP broken", "MLflow"]
    assert "Put ZAI_API_KEY=... in .env" in failed["key"]
    assert "no-such-program" in failed["MCP broken"]


def test_skills_list_says_which_copy_is_used(project, tmp_path):
    project.write(".dsh/skills/report-style/SKILL.md", "# My own style")
    project.write("../cursor/linked/SKILL.md", "# From elsewhere")
    project.write("more/README.md", "Not a skill")
    (project.root / "more/linked").symlink_to(tmp_path / "cursor/linked")
    rows = table(cli(project, "skills", "list", "skill_paths=more").out)
    assert rows["report-style"] == [".dsh/skills/report-style", "My own style"]
    assert rows["linked"] == ["more/linked", "From elsewhere"]
    assert rows["commit-message"][0] == "shipped"


@pytest.fixture
def notebook(project):
    task = {"run": ["sh", "-c", 'printf %s "$1"; exit $2', "sh", "{{ inputs | tojson }}", "{{ inputs.code }}"]}
    project.pipeline({"echo": task}, inputs={"text": "", "names": [], "code": 0})
    with patch.dict(os.environ):
        yield {"project": project.root, "pipeline": "p"}


def test_the_api_runs_inside_a_notebooks_event_loop_and_returns_typed_results(notebook):
    inputs = {"text": "it's 1.10, ${x}", "names": ["甲", {"b c": None}], "code": 0}

    async def cell():
        return runner.run(inputs=inputs, **notebook)

    record = asyncio.run(cell())
    assert (record.status, record.tasks["echo"].data, record.tokens.total) == ("succeeded", inputs, 0)


def test_the_api_returns_a_failed_run_and_raises_on_bad_config(notebook):
    records = runner.run_many("inputs.code=0,3", **notebook)
    assert [(record.arm["inputs.code"], record.status) for record in records] == [("0", "succeeded"), ("3", "failed")]
    with pytest.raises(runner.UserError, match="Did you mean 'text'"):
        runner.run(inputs={"txet": "x"}, **notebook)
    with pytest.raises(runner.UserError, match="run_many"):
        runner.run(repeats=2, **notebook)
