"""Secrets stay out of records and uploads, and never change the work."""

import json
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import artifact, prompt_of, write

from runner.mock_model.messages import Reply
from runner.redaction import Redactor

COMPOSE = "image: postgres:16\nenvironment:\n  POSTGRES_PASSWORD: postgres\n"
TOKEN = "tok_9f8e7d6c5b4a3210"
TYPED = "sk-typed0123456789abcdef"


def files_containing(project, secret):
    files = (path for path in project.root.rglob("*") if path.is_file() and path.name != ".env")
    return [str(path.relative_to(project.root)) for path in files if secret.encode() in path.read_bytes()]


def test_a_password_that_is_also_a_word_changes_no_file_and_no_result(project):
    project.write(".env", "POSTGRES_PASSWORD=postgres\nSEED_KEY=12345678\n")
    project.write("repo/postgres.yaml", COMPOSE)
    edit = {
        "run": ["sh", "-c", "sed -i s/16/17/ postgres.yaml; cat postgres.yaml"],
        "checks": {"c": {"contains": "D: postgres"}},
    }
    tasks = {
        "postgres": {**edit, "outputs": ["postgres.yaml"]},
        "copy": {"run": ["sh", "-c", 'echo "$1" > copy.yaml; echo 12345678', "sh", "{{ tasks.postgres.text }}"]},
        "agent": {"prompt": "go", "needs": ["copy"]},
    }
    project.pipeline(
        tasks, {"agent": [write("new.yaml", COMPOSE), {"text": "Uses postgres."}]}, workspace={"git": "repo"}
    )
    record = project.demo()
    subprocess.run(["git", "apply", f"{record['dir']}/artifacts/changes.patch"], cwd=project.root / "repo", check=True)
    found = {path.name: path.read_text() for path in (project.root / "repo").iterdir()}
    newer = COMPOSE.replace("16", "17")
    assert found == {"postgres.yaml": newer, "copy.yaml": newer, "new.yaml": COMPOSE}
    assert (record["result"], record["tasks"]["copy"]["data"]) == ("Uses postgres.", 12345678)
    assert record["tasks"]["postgres"]["text"] == newer.strip().replace("D: postgres", "D: [redacted]")
    assert artifact(record, "postgres/postgres.yaml") == newer
    assert "byte-identical" in project.cli("replay", "last").out


@pytest.mark.slow
def test_a_secret_passes_between_tasks_and_over_a_resume_and_is_stored_nowhere(project, model):
    project.write("fetch.py", "import os\ndef link(_): return {'url': 'x?t=' + os.environ['SERVICE_TOKEN']}")
    tasks = {
        "link": {"call": "fetch:link"},
        "ok": {"approve": "Go?", "needs": ["link"]},
        "use": {"prompt": "Open {{ tasks.link.data.url }} [redacted]", "needs": ["ok"]},
        "again": {"prompt": "More", "session": "use"},
    }
    project.pipeline(tasks)
    project.run("mlflow.enabled=true", env={"SERVICE_TOKEN": TOKEN}, code=3)
    done = project.cli("approve", "last", "ok", env={"SERVICE_TOKEN": TOKEN})
    assert [prompt_of(request) for request in model.requests] == [f"Open x?t={TOKEN} [redacted]"] * 2
    assert files_containing(project, TOKEN) == [] and TOKEN not in done.out + done.err


def test_a_secret_that_is_typed_or_in_config_is_stored_nowhere(project):
    project.write("conf/mcp/unused.yaml", {"url": "http://127.0.0.1:1"})
    project.pipeline(
        {"a": {"run": ["echo", "{{ inputs.sort_key }}"]}}, inputs={"sort_key": "", "db": "", "options": {"a": 1}}
    )
    typed = {
        TYPED: f"+api_key={TYPED}",
        "hunter2": "+db.password=hunter2",
        "pa55w0rd": "inputs.db=mysql://me:pa55w0rd@db/x",
        "n3st3d-v4lu3-0123456": "inputs.options={auth_token:n3st3d-v4lu3-0123456}",
    }
    record = project.run(*typed.values(), "inputs.sort_key=created_at", "mlflow.enabled=true")
    assert {secret: files_containing(project, secret) for secret in typed} == {secret: [] for secret in typed}
    params = project.mlflow_runs()[0].data.params
    assert (params["api_key"], params["inputs.sort_key"], record["result"]) == (
        "[redacted]",
        "created_at",
        "created_at",
    )


@pytest.mark.slow
def test_a_run_never_goes_on_with_the_mask_in_place_of_its_secret(project):
    project.write("use.py", f"def same(_, key): return key == {TYPED!r}")
    project.pipeline({"a": {"call": "use:same", "with": {"key": "${api_key}"}}})
    assert project.run(f"+api_key={TYPED}")["result"] == "true"
    for verb in ("resume", "rerun"):
        assert "api_key, which is never stored" in project.cli(verb, "last", code=2).err
    assert project.cli("resume", "last", f"+api_key={TYPED}").out == "true\n"

    assert project.run("+api_key=${oc.env:MY_TOKEN}", env={"MY_TOKEN": TYPED})["result"] == "true"
    assert project.cli("rerun", "last", env={"MY_TOKEN": TYPED}).out == "true\n"
    assert "MY_TOKEN" in project.cli("rerun", "last", code=2).err
    assert set(files_containing(project, TYPED)) == {"use.py"}


@pytest.mark.slow
def test_inputs_and_patches_that_hold_a_key_stay_whole_and_out_of_mlflow(project, model):
    model.reply = lambda request: Reply("ok")
    project.write("repo/settings.ini", f"key={model.key}\n")
    project.write("repo/plain.txt", "PLAIN-INPUT")
    command = "cat settings.ini > blob; head -c 9 /dev/zero >> blob"
    project.pipeline({"a": {"run": ["sh", "-c", command]}}, workspace={"git": "repo"})
    done = project.cli("pipeline=p", "mlflow.enabled=true", "mlflow.log_inputs=true")
    assert "changes.patch holds the value of DEEPSEEK_API_KEY" in done.err
    assert not [name for name in files_containing(project, model.key) if name.startswith("ml")]
    assert any(name.startswith("mlartifacts") for name in files_containing(project, "PLAIN-INPUT"))
    assert not list(project.root.glob("mlartifacts/**/changes.patch"))


VARIABLES = {"A_TOKEN": TOKEN, "B_PASSWORD": "postgres", "C_SECRET": 'we"ird\\秘密12', "D_API_KEY": TYPED}
TEXT = st.lists(st.sampled_from([*VARIABLES.values(), "[redacted]", "password=", " ", "x", '"']), max_size=6).map(
    "".join
)
DATA = st.recursive(
    TEXT | st.integers(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "password", TOKEN]), inner),
)


@given(DATA)
def test_masking_hides_every_secret_and_can_be_undone(value):
    redact = Redactor(VARIABLES)
    stored = json.loads(json.dumps(redact.mask_data({"value": value})))
    assert not any(
        json.dumps(VARIABLES[name])[1:-1] in json.dumps(stored) for name in ("A_TOKEN", "C_SECRET", "D_API_KEY")
    )
    assert redact.restore_data(stored, keys=True) == ({"value": value}, [])
    assert TYPED not in json.dumps(redact.restore_data(stored)[0])


@pytest.mark.parametrize("text", ["PGPASSWORD=postgres", '"password": "postgres"', "pg://me:postgres@db"])
def test_a_word_is_masked_where_it_is_used_as_the_password(text):
    assert Redactor(VARIABLES)(f"postgres: {text}") == f"postgres: {text.replace('postgres', '[redacted]')}"
