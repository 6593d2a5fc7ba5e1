"""Uses every feature that stores data, and packs the project: `python -m stored.scenario SRC ARCHIVE`.

Run it from the repository with PYTHONPATH=tests.
SRC is the `src` folder of the version whose format is wanted. An archive, once made, is never made again.
"""

import json
import re
import shutil
import signal
import sys
import tarfile
import tempfile
from pathlib import Path

from support import ModelServer, UserProject, prompt_of, wait_for

from runner.mock_model.messages import Reply

GRADED = {
    "brief": {"prompt": "Write brief.md", "outputs": ["brief.md"]},
    "each": {
        "needs": "brief",
        "prompt": "Answer {{ item }}",
        "plugins": "none",
        "for_each": ["一", "two", "three", "four"],
        "checks": {"polite": {"judge": "Polite?"}},
        "scores": {
            "right": {"contains": "ok"},
            "good": {"judge": "Good?"},
            "briefed": {"run": ["test", "-s", "brief.md"]},
        },
    },
    "sum": {"prompt": "Sum up {{ tasks.each.text }}", "plugins": "none"},
}


def is_judge(request):
    return "Criterion:" in prompt_of(request)


def reply(request):
    prompt = prompt_of(request)
    if is_judge(request):
        score = 0.25 if "Criterion: Good?" in prompt else 1
        return Reply(tools=[("submit_result", {"reason": "Fine.", "passed": True, "score": score})])
    if (wanted := re.search(r"^Write (\w+\.md)$", prompt, re.MULTILINE)) and not request.tool_results:
        return Reply(tools=[("write", {"file_path": wanted[1], "content": "written\n"})])
    if "team_create_task" in request.tools and not request.tool_results and len(request.texts_from("user")) < 3:
        return Reply(tools=[("team_create_task", {"title": "Look", "owner": "ann"})])
    if "team_update_task" in request.tools and "team_create_task" not in request.tools and not request.tool_results:
        return Reply(tools=[("team_update_task", {"task_id": "t1", "status": "completed"})])
    return Reply("ok", usage={"input": 100})


def play(project, model):
    """Returns the ids of the runs, by what happened to them."""

    def cli(*words, code=0):
        project.cli(*words, code=code)
        return project.cli("runs", "--json").json[0]["id"]

    def stopped(number, is_held, *words, ready=lambda: True):
        model.reply = lambda request: Reply("late", delay=600) if is_held(request) else reply(request)
        model.requests.clear()
        process = project.start(*words)
        wait_for(lambda: any(map(is_held, model.requests)) and ready())
        process.send_signal(number)
        process.communicate()
        model.reply = reply
        return project.cli("runs", "--json").json[0]["id"]

    project.write("pipelines/graded.yaml", {"tasks": GRADED})
    ids = {"sweep": cli("-m", "pipeline=graded", "persona=analyst,critic")}
    model.reply = lambda request: Reply(fault=401) if prompt_of(request) == "Answer three" else reply(request)
    ids["refused"] = cli("pipeline=graded", "concurrency=1", code=1)
    is_third = lambda request: prompt_of(request) == "Answer three"  # noqa: E731
    ids["killed"] = stopped(signal.SIGKILL, is_third, "pipeline=graded", "concurrency=1")

    chain = {"a": {"prompt": "Old", "plugins": "none"}, "b": {"prompt": "After {{ tasks.a.text }}", "plugins": "none"}}
    project.write("pipelines/edited.yaml", {"tasks": chain})
    cli("pipeline=edited")
    project.write("pipelines/edited.yaml", {"tasks": {**chain, "a": {"prompt": "New", "plugins": "none"}}})
    ids["edited"] = stopped(signal.SIGKILL, lambda request: True, "resume", "last")

    project.write("site/index.md", "# Site\n\nThe harbour opens at nine.\n")
    project.write("conf/knowledge/site.yaml", {"sources": "site"})
    for name, workspace in (("cloned", {"git": "site"}), ("in-place", {"path": "scratch"})):
        tasks = {
            "draft": {"prompt": "Write draft.md", "context": {"knowledge": "site", "query": "harbour"}},
            "more": {"prompt": "Go on", "session": "draft"},
            "ok": {"approve": "Ship?", "needs": "more"},
            "show": {"run": ["cat", "draft.md"], "needs": "ok"},
        }
        project.write(f"pipelines/{name}.yaml", {"workspace": workspace, "tasks": tasks})
        ids[name] = cli(f"pipeline={name}", code=3)

    project.write("conf/team/pair.yaml", {"leader": "boss", "members": {"boss": {}, "ann": {}}})
    project.write("pipelines/crew.yaml", {"tasks": {"crew": {"team": "pair", "goal": "Plan"}}})
    is_member = lambda request: "team_create_task" not in request.tools  # noqa: E731
    has_handed_out = lambda: any("ended" in event.get("change", {}) for event in project.events())  # noqa: E731
    ids["team"] = stopped(signal.SIGINT, is_member, "pipeline=crew", ready=has_handed_out)

    ids["report"] = cli("pipeline=report", "model=demo")
    cli("ask", "--session-id", "talk", "My name is 小王")
    cli("todo", "add", "Water the plants")
    project.write("conf/schedule/nightly.yaml", {"when": "daily 21:00", "prompt": "Good night"})
    cli("schedule", "run", "nightly")
    return ids


def main(source, archive):
    root, model = Path(tempfile.gettempdir(), "stored-project"), ModelServer()
    project, model.reply = UserProject(root), reply
    project.environment = lambda _: {**UserProject.environment(project), "PYTHONPATH": source}
    project.write(".env", f"DEEPSEEK_API_KEY={model.key}\nDEEPSEEK_BASE_URL={model.url}\n")
    project.write("ids.json", json.dumps(play(project, model), indent=1))
    (root / ".env").unlink()
    shutil.rmtree(root / "outputs/.store/runtime")
    with tarfile.open(archive, "x:xz") as packed:
        packed.add(root, ".")
    shutil.rmtree(root)


if __name__ == "__main__":
    main(*sys.argv[1:])
