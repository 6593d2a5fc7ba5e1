"""What a model is sent: only what its task needs, and the same bytes every time."""

import json
import re
import time

import inprocess
import pytest
from support import UserProject, bash, prompt_of, read, submit, write

from runner.mock_model.messages import Reply


def local(model, window=32768):
    return ["model=local", "model.id=m", f"model.base_url={model.url}", f"model.context_window={window}"]


def follows(*steps):
    def reply(request):
        done = len(request.tool_results)
        return Reply(tools=[(steps[done]["tool"], steps[done]["args"])]) if done < len(steps) else Reply("ok")

    return reply


def test_each_task_is_told_only_of_the_tools_that_it_has(project, model):
    project.write("conf/persona/p.yaml", {"prompt": "Be {{ brief }}."})
    project.write(".dsh/skills/own/SKILL.md", "---\ndescription: Ours.\n---\nDo it.")
    tasks = {name: {"prompt": name, "plugins": name} for name in ("none", "files", "standard")}
    project.pipeline({**tasks, "named": {"prompt": "named", "skills": ["report-style"]}})
    project.run("persona=p", *local(model))
    none, files, standard, named = (model.asked(name)[0] for name in (*tasks, "named"))

    assert none.body["messages"] == [
        {"role": "system", "content": "Be {{ brief }}."},
        {"role": "user", "content": "none"},
    ]
    assert not none.tools and not re.search("bash|shell", json.dumps(files.body))
    assert [message["role"] for message in standard.body["messages"]] == ["system", "user"]
    assert not re.search("sandbox_permissions|report-style|commit-message|/tmp", json.dumps(standard.body))
    assert "- own: Ours." in standard.texts_from("system")[0] and "- report-style: " in named.texts_from("system")[0]


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", ["workspace-write", "danger-full-access"])
def test_two_projects_send_the_same_bytes_with_tool_results(project, model, tmp_path, sandbox):
    files = [write(f"{name}.txt") for name in "qwertyuiop"]
    looks = [{"tool": "glob", "args": {"pattern": "*.txt"}}, {"tool": "grep", "args": {"pattern": "x"}}]
    skill = [{"tool": "skill", "args": {"name": "report-style"}}, read("/dsh/skills/report-style/SKILL.md")]
    script = write("s.py", "print(open('q.txt').read(), __file__)")
    model.reply = follows(*files, *looks, *skill, script, bash("pwd; python3 s.py"), read("no"), read("s.py"))
    other, sent = UserProject(tmp_path / "another" / "place"), []
    for each in (project, other):
        each.pipeline({"a": {"prompt": "go", "skills": ["report-style"]}})
        each.run("mlflow.enabled=false", f"sandbox={sandbox}", *local(model))
        sent.append([re.sub(r"call_\w+", "", json.dumps(request.body)) for request in model.requests])
        results = model.requests[-1].tool_results
        model.requests.clear()
    assert sent[0] == sent[1]
    assert results[10].split() == sorted(f"{name}.txt" for name in "qwertyuiop") and "name: report-style" in results[13]
    assert results[15].split() == [".", "x", "./s.py"] and script["args"]["content"] in results[17]


@pytest.mark.slow
def test_paths_in_the_users_own_folder_and_look_alikes_stay_as_they_are(project, model):
    text = "see ./a, src/dsh/tmp and /dsh/tmpfiles"
    project.write("site/x", "")
    model.reply = follows(write("a.txt", text), bash("pwd"))
    project.pipeline({"a": {"prompt": "go"}}, workspace={"path": "site"})
    project.run()
    assert model.requests[-1].tool_results[1].strip() == str(project.root / "site")
    project.pipeline({"a": {"prompt": "go", "outputs": ["a.txt"]}})
    assert open(f"{project.run()['dir']}/artifacts/a/a.txt").read() == text  # noqa: SIM115


@pytest.mark.slow
def test_no_two_user_messages_follow_each_other(project, model):
    def reply(request):
        is_reminded = "have not called" in request.texts_from("user")[-1]
        return Reply(tools=[("submit_result", {})]) if is_reminded else Reply(" ")

    model.reply = reply
    project.pipeline(
        {"a": {"prompt": "Use /report-style now", "skills": ["report-style"], "schema": {"type": "object"}}}
    )
    project.run(*local(model))
    assert [[each["role"] for each in request.body["messages"]] for request in model.requests] == [
        ["system", "user"]
    ] * 2
    assert "Use /report-style now" in prompt_of(model.requests[1]) and "<skill_content" in prompt_of(model.requests[1])


@pytest.mark.slow
@pytest.mark.parametrize(("size", "is_warmed"), [(9000, True), (500, False)])
def test_one_call_fills_the_cache_of_a_long_shared_start_before_the_rest(project, model, size, is_warmed):
    at_first_answer = []

    def reply(request):
        if request is model.requests[0]:
            deadline = time.monotonic() + (3 if is_warmed else 60)
            while len(model.requests) < 4 and time.monotonic() < deadline:
                time.sleep(0.02)
            at_first_answer.append(len(model.requests))
        return Reply("ok")

    model.reply = reply
    project.write("rules.md", "x" * size)
    project.pipeline(
        {"a": {"prompt": "q{{ item }}", "for_each": [1, 2, 3, 4], "context": "rules.md", "plugins": "none"}}
    )
    project.run()
    assert at_first_answer == [1 if is_warmed else 4] and len({prompt_of(each)[:-1] for each in model.requests}) == 1


@pytest.mark.slow
@pytest.mark.parametrize("provider", ["deepseek", "local"])
def test_a_small_window_leaves_room_to_reply_and_is_compacted(project, model, provider):
    def reply(request):
        if "summar" in request.texts_from("user")[-1].lower():
            return Reply("A summary.")
        step = bash(f"seq {len(model.requests)}000 {len(model.requests)}400")
        return Reply(tools=[(step["tool"], step["args"])]) if len(model.requests) < 12 else Reply("ok")

    model.reply = reply
    project.pipeline({"a": {"prompt": "go"}})
    record = project.run(*(local(model, 4096) if provider == "local" else ["model.context_window=4096"]))
    assert any(event["type"] == "compaction/summary" for event in project.log(record, "a"))
    assert all(512 <= request.body["max_tokens"] < 4096 for request in model.requests)
    assert max(len(json.dumps(request.body)) for request in model.requests) < 4 * 4096


@pytest.mark.slow
def test_a_script_with_the_paths_that_tools_showed_works_in_a_later_task(project, model):
    def reply(request):
        steps = [
            write("n.txt", "7"),
            bash("realpath n.txt"),
            write("run.sh", f"cat {(request.tool_results or [''])[-1]}"),
        ]
        return follows(*steps)(request)

    model.reply = reply
    project.pipeline({"a": {"prompt": "go"}, "b": {"run": ["sh", "run.sh"], "needs": "a"}})
    assert project.run()["result"] == "7"


@pytest.mark.slow
@pytest.mark.parametrize(("outages", "failure"), [(4, None), (10**6, "outage")])
def test_an_outage_during_compaction_is_tried_again_and_blames_no_agent(project, model, outages, failure):
    summaries = []

    def reply(request):
        if "summar" in request.texts_from("user")[-1].lower():
            summaries.append(request)
            return Reply("A summary.", fault=503 if len(summaries) <= outages else None)
        if len(json.dumps(request.body["messages"])) > 9000:
            return Reply(fault=400, error="the request exceeds the available context size")
        if len(summaries) > outages:
            return Reply("ok")
        return Reply(f"{len(model.requests)} words " * 250, [("bash", bash(f"echo {len(model.requests)}")["args"])])

    model.reply = reply
    project.pipeline({"a": {"prompt": "go"}})
    record = project.run(*local(model, 4096), f"model.retry_for={1 if failure else 60}", code=int(bool(failure)))
    assert record["tasks"]["a"]["failure"] == failure and len(summaries) > 2


@pytest.mark.slow
def test_one_long_tool_result_does_not_fill_a_small_window(project, model):
    model.reply = follows(bash("seq 1 3000"))
    project.pipeline({"a": {"prompt": "go"}})
    project.run(*local(model, 4096))
    assert len(model.requests[-1].tool_results[0]) < 4096


SERVERS = {
    "llama.cpp": {"/props": {"default_generation_settings": {"n_ctx": 2048}}},
    "vllm": {"/v1/models": {"data": [{"id": "x", "max_model_len": 9}, {"id": "m", "max_model_len": 2048}]}},
    "ollama": {
        "/v1/models": {"data": [{"id": "m:latest"}]},
        "/api/version": {"version": "0.20.0"},
        "/api/ps": {"models": [{"name": "m:latest", "context_length": 2048}]},
    },
    "lm-studio": {"/api/v0/models": {"data": [{"id": "m", "loaded_context_length": 2048}]}},
}


@pytest.mark.slow
@pytest.mark.parametrize("server", SERVERS)
def test_a_local_server_is_asked_for_its_window(project, model, server):
    class Handler(model.RequestHandlerClass):
        def do_GET(self):
            page = SERVERS[server].get(self.path.partition("?")[0])
            self._send(200 if page else 404, "application/json", [json.dumps(page).encode()], Reply())

        def do_POST(self):
            if self.path != "/api/generate":
                return super().do_POST()
            self.rfile.read(int(self.headers["content-length"]))
            return self._send(200, "application/json", [b"{}"], Reply())

    model.RequestHandlerClass = Handler
    project.pipeline({name: {"prompt": text, "plugins": "none"} for name, text in (("a", "go"), ("b", "word " * 3000))})
    tasks = project.run("model=local", "model.id=m", f"model.base_url={model.url}/v1", code=1)["tasks"]
    (request,) = model.requests
    assert 1024 < request.body["max_tokens"] < 2048 and "window for m is 2,048" in tasks["b"]["error"]


NODE = {
    "type": "object",
    "properties": {"code": {"type": "string", "pattern": r"\d{3}"}, "next": {"$ref": "#/$defs/node"}},
}
EITHER = [{"required": ["node"]}, {"required": ["why"], "properties": {"why": {"type": "string", "maxLength": 5000}}}]
SCHEMA = {"type": "object", "$defs": {"node": NODE}, "properties": {"node": {"$ref": "#/$defs/node"}}, "anyOf": EITHER}


@pytest.mark.slow
@pytest.mark.parametrize("provider", ["anthropic", "openai"])
def test_a_schema_is_sent_in_a_form_that_providers_take_and_is_still_enforced(project, model, provider):
    model.reply = follows(submit(), submit(node={"next": {"code": "x"}}), submit(node={"next": {"code": "123"}}))
    project.pipeline({"a": {"prompt": "go", "plugins": "none", "schema": SCHEMA}})
    key = {f"{provider.upper()}_API_KEY": model.key}
    record = project.run(f"model={provider}", f"model.base_url={model.url}", env=key)
    sent = model.requests[0].tools["submit_result"]
    assert sent.keys() <= {"type", "properties", "required"} and sent["properties"].keys() == {"node", "why"}
    assert sent["properties"]["node"]["properties"]["code"]["description"] == r"It must match /\d{3}/."
    assert not re.search(r'"(\$ref|pattern|maxLength)"', json.dumps(sent))
    assert record["tasks"]["a"]["data"] == {"node": {"next": {"code": "123"}}}


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["model=deepseek-flash", "model.temperature=0.2"], "ignores it while it thinks"),
        (["model=anthropic", "model.temperature=1.5"], "takes 0 to 1"),
        (["model=glm", "model.temperature=1.5"], "takes 0 to 1"),
        (["model=openai", "model.reasoning=high", "model.temperature=0"], "takes none while it reasons"),
        (["model=openai", "model.id=gpt-5.4", "model.reasoning=low", "model.api=chat"], "only through `responses`"),
        (["model=anthropic", "model.id=claude-opus-4-7", "model.temperature=0"], "takes none"),
        (["model=anthropic", "model.id=claude-opus-5-5"], "cannot turn thinking off"),
    ],
)
def test_a_setting_that_the_provider_ignores_or_refuses_is_a_config_error(project, args, words):
    project.pipeline({"a": {"prompt": "go"}})
    assert words in inprocess.refusal(project, *args)


@pytest.mark.parametrize("name", ["deepseek-chat", "anthropic", "glm", "openai"])
def test_the_shipped_study_tunes_a_range_that_each_provider_takes(project, name):
    assert "model.temperature" in inprocess.cli(project, "plan", "+experiment=tune", f"model={name}").out


@pytest.mark.slow
def test_plan_shows_the_requests_that_the_run_then_sends(project, model):
    project.write("notes.md", "Tea is green.")
    first = {"prompt": "About {{ item }}", "for_each": ["茶", "b"], "context": "notes.md", "schema": {"type": "object"}}
    project.pipeline({"a": first, "b": {"prompt": "After {{ tasks.a.text }}", "plugins": "none"}})
    shown = project.cli("plan", "pipeline=p", "--requests").out
    assert not model.requests and not list(project.root.glob("outputs/*/*/run.json"))
    assert "After [the text of a]" in shown and re.search(
        r"\ntool bash +[\d,]+ +\d+\n.*\ncontext +\d+", shown, re.DOTALL
    )

    model.reply = lambda request: Reply("ok", [("submit_result", {})] if request.tools else [])
    project.run()
    (sent,) = model.asked("About 茶")
    assert f"--- system\n{sent.texts_from('system')[0]}\n--- user\n{prompt_of(sent)}\n" in shown
    assert all(json.dumps(tool, ensure_ascii=False, separators=(",", ":")) in shown for tool in sent.body["tools"])


@pytest.mark.slow
def test_plan_needs_no_key_and_shows_the_api_that_a_new_openai_model_needs(project):
    project.pipeline({"a": {"prompt": "go"}})
    shown = project.cli(
        "plan", "pipeline=p", "--requests", "model=openai", "model.id=gpt-5.4", "model.reasoning=low"
    ).out
    assert '"reasoning":{"effort":"low"' in shown and "--- user\ngo" in shown


@pytest.mark.slow
def test_doctor_calls_each_model_once_and_names_the_fix(project, model):
    said = Reply(tools=[("say", {"word": "ready"})], usage={"input": 70, "output": 7})
    model.reply = lambda r: Reply(fault=402) if r.body["model"] == "deepseek-v4-pro" else said
    project.pipeline({"a": {"prompt": "go"}, "b": {"prompt": "go", "model": "deepseek-v4-pro"}})
    assert "model deepseek" not in project.cli("doctor", "pipeline=p").out and not model.requests
    shown = project.cli("doctor", "--live", "pipeline=p", code=1).out
    assert re.search(r'ok +model deepseek-chat: .* \{"word": "ready"\} in [\d.]+ s; 77 tokens', shown)
    assert re.search("FAIL model deepseek-v4-pro: .*Top up", shown) and len(model.requests) == 2
