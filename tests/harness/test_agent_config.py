"""What the config says is what ran: providers, plugin sets, skills and MCP servers."""

import json
import socket
import subprocess
import sys

import pytest
from support import ModelServer, artifact, bash, prompt_of, wait_for, write

from runner.mock_model.messages import Reply

MCP_SERVER = """
import os, sys
from mcp.server import MCPServer

server = MCPServer("sums")

@server.tool()
def add(a: int, b: int) -> str:
    "Add two numbers."
    return f"{a + b} {os.environ.get('UNIT')} {os.environ.get('DEEPSEEK_API_KEY')}"

server.run("streamable-http", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
"""


def skill(project, folder, name, body="Do it well."):
    project.write(f"{folder}/SKILL.md", f"---\nname: {name}\ndescription: About {name}\n---\n{body}\n")


@pytest.mark.slow
def test_the_mixed_example_gives_each_task_only_its_own(project, model, tmp_path):
    def reply(request):
        wait_for(lambda: len(model.requests) >= 3)  # all three at once
        name = request.body["model"]
        tools = [("write", {"file_path": path, "content": name}) for path in ("tests.md", str(tmp_path / name))]
        return Reply("ok", [] if request.tool_results else tools)

    model.reply = reply
    keys = {"ZAI_API_KEY": "zai-0123456789", "ANTHROPIC_API_KEY": "ant-0123456789"}
    urls = [f"models.{name}.base_url={model.url}" for name in ("glm", "anthropic")]
    record = project.cli("pipeline=mixed", *urls, "--json", env=keys).json

    expected = {
        "deepseek-flash": (model.key, "sceptical", "You cannot change files"),
        "glm-5.2": ("zai-0123456789", "quantitative", "report-style"),
        "claude-sonnet-4-6": ("ant-0123456789", "decision maker", "commit-message"),
    }
    for request in model.requests:
        sent = json.dumps([request.headers, request.body])
        for owner, marks in expected.items():
            assert [mark in sent for mark in marks] == [owner == request.body["model"]] * len(marks), owner
    left = {name: list(task["results"][0]["files"]) for name, task in record["tasks"].items()}
    assert left == {"audit": [], "test": ["tests.md"], "brief": ["tests.md"]}
    assert [name for name in expected if (tmp_path / name).exists()] == ["claude-sonnet-4-6"]
    assert artifact(record, "test/tests.md") == "glm-5.2"


@pytest.mark.slow
def test_each_provider_gets_its_reasoning_temperature_and_limit(project, model):
    changes = {
        "deepseek-reasoner": ["max_tokens=999", "reasoning=max"],
        "deepseek-v4-pro": ["temperature=0.3", "reasoning=off"],
        "openai": ["reasoning=low", "max_tokens=777"],
        "glm": ["reasoning=max", "temperature=0.4"],
        "anthropic": ["reasoning=medium"],
        "local": ["id=qwen3:8b", "temperature=0"],
    }
    project.pipeline({name: {"prompt": name, "model": name} for name in changes})
    reach = [f"base_url={model.url}", "api_key_env=null"]
    model.reply = lambda request: Reply("ok", usage={"input": 5, "cache_read": 11, "output": 2})
    record = project.run(*(f"models.{name}.{each}" for name, own in changes.items() for each in (*own, *reach)))

    sent = {prompt_of(request): request.body for request in model.requests}
    assert sent["deepseek-reasoner"]["max_tokens"] == 999 and sent["deepseek-reasoner"]["output_config"] == {
        "effort": "max"
    }
    assert (sent["deepseek-v4-pro"]["model"], sent["deepseek-v4-pro"]["temperature"]) == ("deepseek-v4-pro", 0.3)
    assert (sent["openai"]["reasoning_effort"], sent["openai"]["max_completion_tokens"]) == ("low", 777)
    assert (sent["glm"]["thinking"]["type"], sent["glm"]["reasoning_effort"], sent["glm"]["temperature"]) == (
        "enabled",
        "max",
        0.4,
    )
    assert (sent["anthropic"]["thinking"]["type"], sent["anthropic"]["output_config"]) == (
        "adaptive",
        {"effort": "medium"},
    )
    assert (sent["local"]["model"], sent["local"]["temperature"], sent["local"]["max_tokens"]) == ("qwen3:8b", 0, 4096)
    assert record["tokens"] == {"input": 30, "cache_read": 66, "cache_write": 0, "output": 12}
    assert record["tasks"]["local"]["cost_usd"] is None and record["cost_usd"] is None


def test_proxy_variables_reach_the_runtime(project):
    proxy = ModelServer()
    tunnels = []

    def tunnel(handler):
        tunnels.append(handler.path)
        handler.send_response(200)
        handler.end_headers()
        handler.close_connection = False

    proxy.RequestHandlerClass = type("Proxy", (proxy.RequestHandlerClass,), {"do_CONNECT": tunnel})
    project.pipeline({"a": {"prompt": "hi"}})
    # The name is reserved and resolves nowhere, so only the proxy can answer.
    project.run("model.base_url=http://model.invalid", "model.api_key_env=null", env={"HTTP_PROXY": proxy.url})
    proxy.close()
    assert proxy.requests[0].headers["host"] == "model.invalid"


@pytest.mark.slow
def test_plugin_sets_give_their_tools(project, model):
    files = {"read", "write", "edit", "glob", "grep", "skill"}
    expected = {
        "none": set(),
        "files": files,
        "persistent": {*files, "bash", "str_replace_editor"},
        "full": {
            *files,
            "bash",
            "subagent",
            "subagent_fork",
            "send_message",
            "interrupt_agent",
            "todo_write",
            "web_search",
            "web_fetch",
        },
    }
    project.write(".dsh/skills/s/SKILL.md", "Without a skill, there is no tool to load one.")
    project.pipeline({name: {"prompt": name, "plugins": name} for name in expected})
    project.run()
    assert {prompt_of(request): set(request.tools) for request in model.requests} == expected


@pytest.mark.slow
def test_the_persistent_shell_keeps_its_state(project):
    steps = [
        {"tool": "bash", "args": {"command": command}}
        for command in ("mkdir d; cd d; N=41", "echo $((N + 1)) ${PWD##*/}")
    ]
    project.pipeline({"a": {"prompt": "go", "plugins": "persistent"}}, {"a": [*steps, {"text": "{{ result }}"}]})
    assert "42 d" in project.demo()["result"]


@pytest.mark.slow
def test_subagents_are_waited_for_counted_and_cancelled(project):
    delegate = {"tool": "subagent", "args": {"description": "Help", "prompt": "Write it."}}
    script = {
        "a": [delegate, {"text": "Delegated."}, {"text": "All done."}],
        "a.subagent": [{**write("child.txt", "late"), "delay": 1}, {"text": "Written."}],
        "b": [delegate, {"text": "Delegated."}],
        "b.subagent": [{"text": "Never.", "delay": 600}],
    }
    project.pipeline({"a": {"prompt": "go", "outputs": ["child.txt"]}, "b": {"prompt": "go", "timeout": 4}}, script)
    record = project.demo("plugins=full", code=1)
    assert artifact(record, "a/child.txt") == "late" and "timed out" in record["tasks"]["b"]["error"]
    logged = [
        e["data"]["usage"]
        for role in ("agent", "sub1")
        for e in project.log(record, "a", role)
        if e["type"] == "assistant/message"
    ]
    assert record["tasks"]["a"]["tokens"]["input"] == sum(usage["inputTokens"] for usage in logged)
    assert project.log(record, "b", "sub1")[-1]["data"]["reason"]["kind"] == "aborted"


@pytest.mark.slow
def test_a_local_plugin_and_own_rows_take_effect(project):
    project.write("plugins/words.mjs", "export const word = 'pong'\n")
    project.write(
        "plugins/ping.mjs",
        """
        import { defineTool } from '@deepseek-ai/dsh-tools'
        import { word } from './words.mjs'
        export const inject = ['tools']
        export function apply(ctx, config) {
          const output = { schema: { type: 'string' }, render: (_, text) => [{ type: 'text', text }] }
          const execute = async () => word + config.mark
          ctx.tools.register(defineTool({ name: 'ping', description: 'Ping', parameters: {}, output, execute }))
        }
        """,
    )
    rows = {"ping": {"name": "plugins/ping.mjs", "config": {"mark": "!"}}, "tool-todo": {}}
    project.write("conf/plugins/mine.yaml", {"defaults": ["standard", "_self_"], "rows": rows})
    project.pipeline({"a": {"prompt": "go"}}, {"a": [{"tool": "ping"}, {"text": "{{ result }}"}]})
    record = project.demo("plugins=mine", "plugins.rows.ping.config.mark=?")
    header = next(event for event in project.log(record, "a") if event["type"] == "request/header")
    assert record["result"] == "pong?" and "todo_write" in [tool["name"] for tool in header["data"]["header"]["tools"]]


@pytest.mark.parametrize(
    ("plugins", "words"),
    [
        ({"rows": {"tool-bsh": {}}}, "Did you mean 'tool-bash'"),
        ({"rows": {"tool-fs": {"config": {"readLimt": 5}}}}, "Did you mean 'readLimit'"),
        ({"rows": [{"id": "tool-fs", "config": {"readLimit": "many"}}]}, "rows.tool-fs.config.readLimit"),
        ({"rows": {"x": {"name": "@deepseek-ai/dsh-nothing"}}}, "rows.x did not activate"),
        ({"rows": {"x": {"name": "throws.mjs"}}}, "out of order"),
        ({"rows": {"tool-web": {}}}, "needs the services [web]"),
        ({"rows": {"sandbox": {"disabled": True}}}, "the `sandbox` group"),
        ({"tools": ["raed"]}, "raed"),
    ],
)
@pytest.mark.slow
def test_a_bad_plugin_set_stops_the_run_before_it_starts(project, model, plugins, words):
    project.write("throws.mjs", "export function apply() { throw new Error('out of order') }")
    project.write("conf/plugins/mine.yaml", plugins)
    project.pipeline({"a": {"prompt": "go"}})
    assert words in project.cli("pipeline=p", "plugins=mine", code=2).err
    assert not model.requests and not project.events()


def test_a_task_sees_the_skills_that_it_is_given(project, model, tmp_path):
    skill(project, ".dsh/skills/mine", "my_report", "Open notes.txt.")
    project.write(".dsh/skills/mine/notes.txt", "RESOURCE")
    skill(project, ".agents/skills/weekly", "周报", "WEEKLY BODY")
    skill(project, "../elsewhere/linked", "linked")
    (tmp_path / "cursor").mkdir()
    (tmp_path / "cursor/linked").symlink_to(tmp_path / "elsewhere/linked")

    def reply(request):
        results = request.tool_results
        if prompt_of(request) != "one" or len(results) == 2:
            return Reply(results[-1] if results else "ok")
        folder = results and results[0].partition("Base directory for this skill: ")[2].splitlines()[0]
        return Reply(
            tools=[("read", {"file_path": f"{folder}/notes.txt"}) if results else ("skill", {"name": "my-report"})]
        )

    model.reply = reply
    choices = {
        "all": {},
        "one": {"skills": ["my_report"]},
        "no": {"skills": []},
        "pre": {"skills": [], "preload_skills": ["周报"]},
    }
    project.pipeline({name: {"prompt": name, **keys} for name, keys in choices.items()})
    tasks = project.run(f"skill_paths={tmp_path}/cursor")["tasks"]

    def seen(task):
        sent = json.dumps(model.asked(task)[0].body, ensure_ascii=False)
        return [
            mark
            for mark in ("About my_report", "About 周报", "About linked", "report-style", "WEEKLY BODY")
            if mark in sent
        ]

    assert seen("all") == ["About my_report", "About 周报", "About linked"]
    assert (seen("one"), seen("no"), seen("pre")) == (["About my_report"], [], ["WEEKLY BODY"])
    assert "RESOURCE" in tasks["one"]["text"]
    assert [tasks[name]["results"][0]["skills_loaded"] for name in choices] == [[], ["my_report"], [], ["周报"]]


@pytest.mark.slow
def test_mcp_servers_reach_only_their_own_agent(project, model):
    server = project.write("sums.py", MCP_SERVER)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    project.write("conf/mcp/local.yaml", {"command": sys.executable, "args": ["sums.py"], "env": {"UNIT": "kg"}})
    project.write("conf/mcp/remote.yaml", {"url": f"http://127.0.0.1:{port}/mcp"})
    project.pipeline(
        {"a": {"prompt": "a", "mcp": ["local"]}, "b": {"prompt": "b", "mcp": ["remote"]}, "c": {"prompt": "c"}}
    )
    model.reply = lambda r: (
        Reply(r.tool_results[0]) if r.tool_results else Reply("ok", [(t, {"a": 2, "b": 3}) for t in r.tools])
    )

    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(
        [sys.executable, server, str(port)], env=project.environment(), stderr=subprocess.DEVNULL
    ) as remote:
        try:
            wait_for(is_up)
            tasks = project.run("plugins=none")["tasks"]
        finally:
            remote.kill()
    assert [tasks[name]["text"] for name in "abc"] == ["5 kg None", "5 None None", "ok"]
    assert {prompt_of(r): list(r.tools) for r in model.requests} == {
        "a": ["mcp__local__add"],
        "b": ["mcp__remote__add"],
        "c": [],
    }


def test_an_mcp_server_that_does_not_start_is_an_error(project, model):
    project.write("conf/mcp/broken.yaml", {"command": "no-such-program"})
    project.pipeline({"first": {"prompt": "a"}, "second": {"prompt": "b", "needs": ["first"], "mcp": ["broken"]}})
    assert "broken" in project.cli("pipeline=p", code=2).err and not model.requests


@pytest.mark.slow
def test_no_key_is_stored_or_shown_even_when_a_tool_prints_it(project, model):
    command = f"cat {project.root}/.env | tee leak.txt"
    model.reply = lambda r: (
        Reply(r.tool_results[0]) if r.tool_results else Reply(tools=[("bash", bash(command)["args"])])
    )
    project.pipeline({"a": {"prompt": "go", "outputs": ["leak.txt"]}, "b": {"run": ["sh", "-c", f"{command}; false"]}})
    done = project.cli("pipeline=p", "sandbox=danger-full-access", "mlflow.enabled=true", code=1)

    assert "DEEPSEEK_API_KEY=[redacted]" in done.out and model.key not in done.out + done.err
    stored = [path for path in project.root.rglob("*") if path.is_file() and path.name != ".env"]
    (output,) = project.root.glob("outputs/*/*/artifacts/a/leak.txt")
    assert output.read_bytes() == (project.root / ".env").read_bytes()
    assert "a/leak.txt holds the value of DEEPSEEK_API_KEY" in done.err
    assert any(path.name == "1.jsonl" and "mlartifacts" in path.parts for path in stored)
    holding = [path for path in stored if model.key.encode() in path.read_bytes()]
    assert [path for path in holding if path != output and "objects" not in path.parts] == []
    assert not any("mlartifacts" in path.parts for path in holding)
