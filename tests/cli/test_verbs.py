"""The verbs that set up and inspect a project: `plan`, `init`, `doctor` and `skills`."""

import json
import re

import jsonschema
from inprocess import cli

from runner.project_dir import SHIPPED
from runner.yamlfile import read_yaml

HELLO = {"prompt": "Hello"}
COUNT = {"prompt": "Count", "schema": {"type": "object", "properties": {"total": {"type": "integer"}}}}


def table(printed):
    """The rows of a printed table, by their first cell."""
    return {cells[0]: cells[1:] for line in printed.splitlines() if (cells := re.split(r"  +", line))}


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
