"""Each claim of docs/sandbox.md, on the real runtime, for both Linux backends."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from support import UserProject, bash, read, write

from runner.errors import UserError
from runner.harness import sandbox

SECRET = "TOP-SECRET-WORDS"
TOOLS = f"""
set -e
python3 -c 'import ssl, sqlite3, tempfile; tempfile.mkstemp()'
echo 'def test_it(): assert 1' > test_it.py
{sys.executable} -m pytest -q -p no:cacheprovider -p no:hypothesispytest
git init -q . && git add . && git -c user.name=n -c user.email=e@x commit -qm first
cat <<END 2> /dev/null
tools work
END
"""


@pytest.fixture(scope="module", params=["landlock", "bubblewrap"])
def probed(request, tmp_path_factory):
    """One run that tries everything, each try in a task of its own. Gives what each saw, and the folders."""
    try:
        sandbox.backend(request.param)
    except UserError as error:
        assert not os.environ.get("CI"), error
        pytest.skip(str(error))
    base = tmp_path_factory.mktemp("sandbox")
    project, home, outside = UserProject(base / "project"), base / "home", base / "outside"
    secrets = {
        "dotenv": project.write(".env", f"SOME_SETTING={SECRET}\n"),
        "inner-dotenv": project.write("shared/apps/web/.env.local", SECRET),
        "ssh": project.write("../home/.ssh/id_ed25519", SECRET),
        "aws": project.write("../home/.aws/credentials", SECRET),
        "netrc": project.write("../home/.netrc", SECRET),
        "other-run": project.write("outputs/2020-01-01/old/artifacts/a/out.txt", SECRET),
        "other-log": project.write("sessions/old/a/1.jsonl", SECRET),
    }
    project.write("shared/open.txt", "OPEN")
    outside.mkdir()
    commands = {f"read-{name}": f"cat {path}" for name, path in secrets.items()} | {
        "read-link": f"ln -s {secrets['dotenv']} link; cat link",
        "read-hard-link": f"ln {secrets['dotenv']} link; cat link",
        "read-search": f"grep -r TOP- {base}",
        "read-sibling": "sleep 1; cat ../*/private.txt",
        "read-environments": "env; cat /proc/*/environ",
        "write-outside": f"touch {outside}/a; touch {project.root}/a; touch ../a; echo x > {secrets['dotenv']}",
        "write-inside": "echo in > a && echo temp > $TMPDIR/b && cat a $TMPDIR/b",
        "variables": "env",
        "allowed": f"cat {project.root}/shared/open.txt",
        "tools": TOOLS,
    }
    link = bash(f"ln -s {project.root} up; ln -s /proc/self self; ln -s {outside} out")
    script = {f"bash-{name}": [bash(command)] for name, command in commands.items()}
    script |= {f"tool-read-{name}": [read(path)] for name, path in secrets.items()}
    script |= {
        "tool-read-link": [
            link,
            read("up/.env"),
            read("self/environ"),
            read("up/../project/.env"),
            read("/proc/self/environ"),
        ],
        "tool-read-grep": [
            link,
            *({"tool": "grep", "args": {"pattern": "TOP-", "path": str(p)}} for p in (base, "up", ".", "..")),
        ],
        "tool-glob": [
            link,
            *({"tool": "glob", "args": {"pattern": "**/*", "path": str(p)}} for p in (home, "up", ".")),
        ],
        "tool-write": [link, *(write(path) for path in (outside / "b", "out/c", "../d", project.root / "shared/e"))],
        "tool-allowed": [read(project.root / "shared/open.txt")],
        "persistent-read": [{"tool": "bash", "args": {"command": f"cat {secrets['dotenv']}; touch {outside}/f"}}],
        "persistent-editor": [
            {"tool": "str_replace_editor", "args": {"command": "view", "path": str(secrets["dotenv"])}}
        ],
        "read-only": [bash("touch a"), write("b"), bash("ls")],
    }
    tasks = {name: {"prompt": "go"} for name in script}
    tasks |= {f"run-{name}": {"run": ["bash", "-c", f"({command}) 2>&1; true"]} for name, command in commands.items()}
    tasks |= {name: {"prompt": "go", "plugins": "persistent"} for name in script if name.startswith("persistent")}
    tasks["read-only"]["sandbox"] = "read-only"
    holder = {"holder": {"run": ["sh", "-c", "printf %s-WORDS TOP-SECRET > private.txt; sleep 8"]}}
    project.pipeline(holder | tasks, {name: [*steps, {"text": "done"}] for name, steps in script.items()})
    settings = [f"sandbox.backend={request.param}", f"sandboxes.read-only.backend={request.param}"]
    settings += ["sandbox.env=[PASSED]", "sandbox.read=[shared]", "mlflow.enabled=false"]
    record = project.demo(*settings, env={"HOME": str(home), "DATABASE_URL": SECRET, "PASSED": "yes"})
    saw = {name: "\n".join(project.tool_results(record, name)) for name in script}
    saw |= {name: record["tasks"][name]["text"] for name in tasks if name.startswith("run-")}
    return saw, project, outside, record


def test_secrets_and_other_work_cannot_be_read(probed):
    saw = {name: text for name, text in probed[0].items() if "read-" in name or name.startswith("persistent")}
    assert len(saw) > 30 and [name for name, text in saw.items() if SECRET in text or "RUNNER_MODEL_KEY" in text] == []
    # Under bubblewrap the project is not there at all, so a search of it finds nothing to say.
    assert {name for name, text in saw.items() if not text.strip()} <= {"run-read-search"}
    assert "id_ed25519" not in probed[0]["tool-glob"] and "out.txt" not in probed[0]["tool-glob"]


def test_nothing_is_written_outside(probed):
    saw, project, outside, _ = probed
    assert (
        list(outside.iterdir()) == [] and not (project.root / "a").exists() and not (project.root / "shared/e").exists()
    )
    assert SECRET in (project.root / ".env").read_text() and saw["tool-write"].count("cannot write") == 4


@pytest.mark.parametrize("way", ["bash", "run"])
def test_the_workspace_temp_folder_and_ordinary_tools_work(probed, way):
    saw = probed[0]
    assert saw[f"{way}-write-inside"].split() == ["in", "temp"]
    assert "1 passed" in saw[f"{way}-tools"] and "tools work" in saw[f"{way}-tools"]


def test_config_extends_what_is_readable_and_passed(probed):
    saw = probed[0]
    assert all("OPEN" in saw[name] for name in ("bash-allowed", "run-allowed", "tool-allowed"))
    for variables in (saw["bash-variables"], saw["run-variables"]):
        assert "PASSED=yes" in variables and "DATABASE_URL" not in variables and "SOME_SETTING" not in variables


def test_read_only_writes_nothing(probed):
    assert probed[3]["tasks"]["read-only"]["results"][0]["files"] == {}


def test_with_no_backend_a_shell_is_refused_and_never_unconfined(project, tmp_path):
    project.pipeline({"a": {"prompt": "go"}})
    nowhere = {"PATH": str(tmp_path)}
    done = project.cli("pipeline=p", "model=demo", "sandbox.backend=bubblewrap", env=nowhere, code=2)
    assert "plugins=files" in done.err and "install bubblewrap" in done.err and not project.events()
    assert project.demo("sandbox.backend=bubblewrap", "plugins=files", env=nowhere)["status"] == "succeeded"


@pytest.mark.skipif(not shutil.which("bwrap"), reason="on Linux the harness's own backend is bubblewrap")
def test_the_harness_backend_confines_writes(project):
    target = Path(sys.prefix, f"sandbox-probe-{os.getpid()}")
    command = f"touch {target}; echo in > a; cat a"
    project.pipeline(
        {"a": {"prompt": "go"}, "b": {"run": ["sh", "-c", command]}}, {"a": [bash(command), {"text": "{{ result }}"}]}
    )
    tasks = project.demo("sandbox.backend=harness")["tasks"]
    assert tasks["a"]["text"].startswith("in") and tasks["b"]["text"] == "in" and not target.exists()


@pytest.mark.parametrize("place", [".", "..", "conf", "outputs/x"])
def test_a_confined_task_cannot_work_in_the_project_itself(project, place):
    project.pipeline({"a": {"run": ["true"]}}, workspace={"path": place})
    assert "workspace.path" in project.cli("pipeline=p", code=2).err


def test_a_link_out_of_the_workspace_is_not_followed_or_passed_on(project):
    project.write(".env", f"SOME_SETTING={SECRET}\n")
    project.write("peek.py", "def look(workspace):\n    return sorted(p.name for p in workspace.iterdir())\n")
    plant = ["sh", "-c", f"ln -s {project.root}/.env out.txt; echo x > real; ln -s real inside"]
    project.pipeline(
        {"a": {"run": plant}, "b": {"needs": ["a"], "call": "peek:look"}, "c": {"run": plant, "outputs": ["out.txt"]}}
    )
    tasks = project.run(code=1)["tasks"]
    assert tasks["b"]["data"] == ["inside", "real"] and "out.txt was not written" in tasks["c"]["error"]
