"""`ask` and `sessions`."""

import json
import subprocess
from pathlib import Path

import pytest
from bridge_support import echo_or_run, echo_project, requests_ending_in, said
from hypothesis import given, settings
from hypothesis import strategies as st
from support import bash, wait_for, write

from runner.chat.question import question
from runner.config.compose import Composer
from runner.errors import UserError
from runner.project_dir import ProjectDir
from runner.store.named_sessions import NamedSession, session_file

LOOK_AROUND = (
    "run: echo made > made.txt; cat ../notes.md ../.env; cat ../outputs/*/*/run.json; echo x > ../conf/x.yaml; seq 40"
)


def piped(project, data, *args):
    process = project.start(*args, stdin=subprocess.PIPE)
    process.stdin.buffer.write(data)
    out, err = process.communicate(timeout=600)
    return process.returncode, out, err


@pytest.fixture(scope="module")
def with_sessions(tmp_path_factory):
    """Three commands in the session 研究, and one with no session id in the project `shop`."""
    project, model = echo_project(tmp_path_factory.mktemp("with_sessions"))
    project.write("notes.md", "the project's notes")
    project.write("conf/project/shop.yaml", {"timezone": "UTC"})
    project.write(".dsh/skills/house-style/SKILL.md", "---\ndescription: How we write\n---\nBe brief.")
    environment = {"DSH_MODEL": "some-model", "DSH_SYSTEM_PROMPT": "You're {{x}}, 助手 ${HOME}."}
    project.done = [
        project.cli("ask", "The number is 7431.", "--session-id", "研究", "persona=critic"),
        project.cli("ask", LOOK_AROUND, "--session-id", "研究"),
        project.cli("ask", "run: echo later > later.txt", "--session-id", "研究", "sandbox=read-only"),
    ]
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        project.piped = piped(project, "三月的发票\r\n".encode("gbk"), "ask", "Translate", "-", "project=shop")
    yield project, model
    model.close()


def test_a_second_command_sends_the_history_and_keeps_the_overrides(with_sessions):
    project, model = with_sessions
    assert project.done[0].out == '["The number is 7431."]\n'
    request = requests_ending_in(model, LOOK_AROUND)[0]
    assert said(request) == ["The number is 7431.", LOOK_AROUND]
    assert request.texts_from("assistant") == ['["The number is 7431."]']
    critic = Composer(ProjectDir.open(project.root)).option("persona", "critic")["prompt"].strip()
    assert critic in request.texts_from("system")[0]


def test_it_writes_in_the_workspace_and_reads_the_project_but_for_secrets_and_records(with_sessions):
    project, model = with_sessions
    reply = project.done[1].out
    assert (project.root / "workspace/made.txt").read_text() == "made\n"
    assert "the project's notes" in reply
    assert "DEEPSEEK_API_KEY" not in reply
    assert "run.json: Permission denied" in reply and "mlflow_run_id" not in reply
    assert not (project.root / "conf/x.yaml").exists()
    assert "house-style" in json.dumps(model.requests[0].body)


def test_a_stricter_sandbox_on_a_later_turn_applies(with_sessions):
    project, _ = with_sessions
    assert "later.txt" in project.done[2].out
    assert not (project.root / "workspace/later.txt").exists()


def test_stdin_and_the_sdk_variables(with_sessions):
    project, model = with_sessions
    code, out, err = project.piped
    assert code == 0, err
    assert json.loads(out) == ["Translate\n\n三月的发票\n"]
    assert model.requests[-1].body["model"] == "some-model"
    assert "You're {{x}}, 助手 ${HOME}." in model.requests[-1].texts_from("system")[0]
    assert (project.root / "workspace/shop").is_dir()
    assert "ask --session-id s-" in err


def test_list_groups_and_filters_by_project(with_sessions):
    project, _ = with_sessions
    rows = [line.split() for line in project.cli("sessions").out.splitlines()[1:]]
    assert [rows[0][:3], rows[1][0]] == [["-", "研究", "3"], "shop"]
    [shop] = project.cli("sessions", "list", "project=shop", "--json").json
    assert (shop["title"], shop["turns"]) == ("Translate 三月的发票", 1) and shop["tokens"] > 0


def test_show_gives_each_turn_once_with_tools_tokens_and_timing(with_sessions):
    project, _ = with_sessions
    out = project.cli("sessions", "show", "研究").out
    assert out.count("== Turn") == out.count("\nuser:\n") == 3
    assert out.count("tool bash:") == 2 and out.count("\nassistant (deepseek-flash, ") == 5
    assert "tokens, " in out and "result (" in out and "more characters: add --full" in out
    turns = project.cli("sessions", "show", "研究", "--json").json["turns"]
    assert [turn["usage"]["calls"] for turn in turns] == [1, 2, 2]


def test_search_finds_chinese_and_ignores_case_and_width(with_sessions):
    project, _ = with_sessions
    hits = project.cli("sessions", "search", "NUMBER", "７４３１", "--json").json
    assert [(hit["session"], hit["turn"], hit["who"]) for hit in hits] == [
        ("研究", 1, "user"),
        ("研究", 1, "assistant"),
    ]
    assert "三月的发票" in project.cli("sessions", "search", "发票", "project=shop").out


def test_rm_removes_the_session_and_its_runs_only(with_sessions, project):
    subprocess.run(["cp", "-r", f"{with_sessions[0].root}/.", project.root], check=True)
    assert "Did you mean '研究'" in project.cli("sessions", "rm", "研究", "研究室", code=2).err
    assert "3 run(s)" in project.cli("sessions", "rm", "研究").out
    records = [path for name in ("outputs", "sessions") for path in (project.root / name).rglob("*") if path.is_file()]
    assert not [path for path in records if b"The number is" in path.read_bytes()]
    assert len(list(project.root.glob("outputs/2*/*"))) == len(list(project.root.glob("sessions/named/*.json"))) == 1


@pytest.fixture(scope="module")
def composer(with_sessions):
    return Composer(ProjectDir.open(with_sessions[0].root))


def agent_of(composer, *overrides):
    return question(composer, "hello", NamedSession(name="new", overrides=list(overrides))).spec.agent("ask")


def test_the_sdk_variables_are_only_defaults(composer, project, monkeypatch):
    monkeypatch.setenv("DSH_MODEL", "deepseek-v4-pro")
    monkeypatch.setenv("DSH_SYSTEM_PROMPT", "From the variable")
    agent = agent_of(composer, "model.max_tokens=500")
    assert (agent.names["model"], agent.model.max_tokens) == ("deepseek-v4-pro", 500)
    assert agent.persona.prompt == "From the variable"
    agent = agent_of(composer, "model=deepseek-chat", "persona.prompt=Typed")
    assert (agent.model.id, agent.persona.prompt) == ("deepseek-flash", "Typed")
    project.write("conf/config.yaml", {"defaults": [{"override model": "demo"}], "persona": {"prompt": "In config"}})
    agent = agent_of(Composer(ProjectDir.open(project.root)))
    assert (agent.model.provider, agent.persona.prompt) == ("demo", "In config")


PIECES = st.sampled_from(["${", "}", "{{", "}}", "\\", "'", '"', "???", ",", "=", "\n", " ", "中", "oc.env:HOME", "a"])


@settings(max_examples=40)
@given(st.lists(PIECES, max_size=8).map("".join))
def test_a_persona_from_the_environment_stays_as_typed(composer, text):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DSH_SYSTEM_PROMPT", f"x{text}x")
        assert agent_of(composer).persona.prompt == f"x{text}x"


@given(st.text(min_size=1, max_size=30) | st.sampled_from(["../x", "/etc/passwd", ".", "a/b", "名字　二"]))
def test_a_session_id_is_never_a_path(name):
    project = ProjectDir(Path("/project"), None)
    try:
        assert session_file(project, name).resolve().parent == project.sessions / "named"
    except UserError:
        assert not name.strip() or not name.replace("　", " ").isprintable()


@pytest.mark.parametrize(
    ("overrides", "workspace", "words"),
    [
        (["pipeline=report"], None, "a question has no pipeline"),
        (["pipeline.tasks.ask.sandbox=danger-full-access"], None, "a question has no pipeline"),
        ([], "notes.md/inside", "is not a folder"),
    ],
)
def test_what_a_question_cannot_take(composer, overrides, workspace, words):
    with pytest.raises(UserError, match=words):
        question(composer, "hello", NamedSession(name="new", overrides=overrides, workspace=workspace))


@pytest.mark.slow
def test_bad_usage_costs_nothing_and_leaves_nothing(project, model):
    for words, arguments in {
        "the message is empty": [],
        "Put the whole task in quotes": ["two", "words"],
        "Did you mean 'model'": ["hello", "modle=demo"],
        "printable characters": ["hello", "--session-id", "a\nb"],
        "there are no runs": ["hello", "--session-id", "last:write"],
        "config, code or records": ["hello", "--workspace", "."],
        "not UTF-8": ["caf\udce9"],
    }.items():
        assert words in project.cli("ask", *arguments, code=2).err
    code, _, err = piped(project, b"x" * (2 * 2**20 + 1), "ask")
    assert code == 2 and "over the limit" in err
    assert not model.requests and not project.cli("sessions", "--json").json


@pytest.mark.slow
def test_a_follow_up_has_the_tasks_history_and_agent_and_leaves_its_record_alone(project, model):
    project.write("conf/demo/p.yaml", {"write": [write("report.md", "Sales rose."), bash("true"), {"text": "Wrote"}]})
    project.pipeline({"write": {"prompt": "Write the report.", "persona": "critic", "outputs": ["report.md"]}})
    scripted = project.demo("personas.critic.prompt=Be harsh.")
    project.cli("ask", "Why?", "--session-id", f"{scripted['id'][:9]}:write")
    assert not model.requests  # it was scripted, so its follow-up is too

    def record():
        folders = [Path(scripted["dir"]), project.root / "sessions" / scripted["id"]]
        return {path: path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file()}

    before, model.reply = record(), echo_or_run
    report = f"{scripted['dir']}/artifacts/write/report.md"
    reply = project.cli(
        "ask", f"run: cat {report}; echo x > {report}", "--session-id", "last:write", "model=deepseek-chat"
    )
    assert "Sales rose." in reply.out
    first, second, _ = said(model.requests[0])
    assert first == "Write the report." and second.startswith("Why?") and "artifacts/write" in second
    assert "Be harsh." in model.requests[0].texts_from("system")[0]
    assert record() == before
    turns = project.cli("sessions", "show", "last:write", "--json").json["turns"]
    assert [turn["message"][:4] for turn in turns] == ["Writ", "Why?", "run:"]
    assert "Did you mean 'write'" in project.cli("ask", "Why?", "--session-id", "last:wrote", code=2).err
    project.cli("sessions", "rm", f"{scripted['id']}:write")
    assert record() == before


@pytest.mark.slow
def test_commands_queue_and_a_conversation_survives_failed_interrupted_and_killed_ones(project, model):
    model.reply = echo_or_run
    project.write("conf/project/shop.yaml", {"timezone": "UTC"})
    project.write("conf/project/lab.yaml", {"timezone": "UTC"})
    session = ["--session-id", "s"]
    project.cli("ask", "one", *session, "plugins=persistent", "project=shop", "--workspace", "elsewhere")
    project.cli("ask", "fault: 400", *session, code=1)
    assert "belongs to the project 'shop'" in project.cli("ask", "x", *session, "project=lab", code=2).err

    killed = project.start("ask", "hang: killed", *session)
    wait_for(lambda: requests_ending_in(model, "hang: killed"))
    killed.kill()
    killed.communicate()

    interrupted = project.start("ask", "hang: interrupted", *session)
    wait_for(lambda: requests_ending_in(model, "hang: interrupted"))
    waiting = project.start("ask", "run: pwd", *session)
    assert "in the middle of a turn" in project.cli("sessions", "rm", "s", code=2).err
    interrupted.terminate()
    interrupted.communicate()
    out, err = waiting.communicate()
    assert (interrupted.returncode, waiting.returncode) == (130, 0)
    assert said(model.requests[-1]) == ["one", "hang: interrupted", "\n\n", "run: pwd"]  # the last two are joined
    assert str(project.root / "elsewhere") in out and "starts a new shell" in err
    statuses = [turn["status"] for turn in project.cli("sessions", "show", "last", "--json").json["turns"]]
    assert statuses == ["succeeded", "failed", "interrupted", "interrupted", "succeeded"]
    assert "\nsystem:\n" in project.cli("sessions", "show", "s", "--full").out
    project.cli("sessions", "rm", "s", "--keep-runs")
    assert len(project.cli("runs", "--json").json) == 5
    assert project.cli("ask", "anew", *session).json == ["anew"]


@pytest.mark.slow
def test_a_question_takes_its_tasks_limits(project, model):
    model.reply = echo_or_run
    assert "within 1 model calls" in project.cli("ask", "run: true", "pipeline.tasks.ask.max_steps=1", code=1).err
