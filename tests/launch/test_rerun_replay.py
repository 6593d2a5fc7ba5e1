import json
import shutil

import pytest
from support import UserProject, artifact, bash, prompt_of

from runner.mock_model.messages import Reply


def frozen_project(project):
    project.write("conf/persona/mine.yaml", {"prompt": "OLD PERSONA"})
    project.write(".dsh/skills/mine/SKILL.md", "---\nname: mine\ndescription: OLD SKILL\n---\nBody")
    project.write("in.txt", "OLD INPUT")
    project.pipeline({"a": {"prompt": "OLD PROMPT", "persona": "mine", "context": ["f"]}}, files={"f": "in.txt"})


def sent_all_old(request):
    return all(f"OLD {part}" in json.dumps(request.body) for part in ("PERSONA", "SKILL", "INPUT", "PROMPT"))


def test_rerun_uses_what_was_frozen_and_says_what_differs(project, model):
    frozen_project(project)
    first = project.run("cache=always")
    for name in ("conf/persona/mine.yaml", ".dsh/skills/mine/SKILL.md", "in.txt", "pipelines/p.yaml"):
        project.write(name, (project.root / name).read_text().replace("OLD", "NEW"))
    done = project.cli("rerun", "last", "--json")

    assert (
        len(model.requests) == 2 and sent_all_old(model.requests[1]) and "NEW" not in json.dumps(model.requests[1].body)
    )
    assert done.json["manifest"]["rerun_of"] == first["id"]
    assert all(part in done.err for part in ("tasks.a.prompt", "persona.prompt", "skills.mine", "file in.txt"))


@pytest.mark.slow
def test_rerun_from_an_mlflow_id_in_another_project_checks_the_inputs(project, model, tmp_path):
    frozen_project(project)
    run_id = project.run("mlflow.enabled=true")["mlflow_run_id"]
    assert not [path for path in project.root.glob("mlartifacts/**/objects/*") if path.read_text() == "OLD INPUT"]
    other, store = UserProject(tmp_path / "other"), f"mlflow.uri=sqlite:///{project.root}/mlflow.db"
    shutil.copy(project.root / ".env", other.root)

    other.write("in.txt", "SOMETHING ELSE")
    assert "in.txt differs" in other.cli("rerun", run_id, store, code=2).err
    other.write("in.txt", "OLD INPUT")
    other.cli("rerun", run_id, store, "mlflow.enabled=false")
    assert len(model.requests) == 2 and sent_all_old(model.requests[1])


@pytest.mark.slow
def test_replay_needs_no_key_or_server_for_any_provider(project, model):
    def reply(request):
        if "submit_result" in request.tools:
            return Reply(tools=[("submit_result", {"reason": "Fine.", "passed": True, "score": 0.5})])
        workspace = "".join(request.tool_results[:1]).strip()
        steps = [
            ("bash", bash("pwd")["args"]),
            ("write", {"file_path": f"{workspace}/a.txt", "content": prompt_of(request)}),
            ("bash", bash("wc -c a.txt > n; pwd")["args"]),
        ]
        return Reply(f"In {workspace}.", steps[len(request.tool_results) :][:1])

    model.reply = reply
    task = {
        "for_each": ["一", "二二"],
        "prompt": "{{ item }}",
        "outputs": ["n"],
        "model": "glm",
        "scores": {"s": {"judge": "Good?"}},
    }
    project.pipeline({"a": task})
    recorded = project.run(f"models.glm.base_url={model.url}", "models.glm.api_key_env=null")
    (project.root / ".env").unlink()
    calls = len(model.requests)

    assert "byte-identical" in project.cli("replay", recorded["id"]).out and len(model.requests) == calls
    replayed = project.cli("runs", "--json").json[0]
    assert artifact(replayed, "a/二二/n") == "6 a.txt\n" and replayed["cost_usd"] == 0 and replayed["scripted"]


@pytest.mark.slow
def test_replay_names_the_first_step_that_diverged(project):
    project.write("shared/value", "1")
    steps = [bash("echo same"), bash(f"tee out < {project.root}/shared/value"), {"text": "done"}]
    project.pipeline({"a": {"prompt": "go", "outputs": ["out"]}}, {"a": steps})
    project.demo("sandbox.read=[shared]")
    project.write("shared/value", "2")
    assert (
        "a: out differs. It first diverged at step 2 of the agent: bash gave '1', and now '2'"
        in project.cli("replay", "last", code=1).out
    )
