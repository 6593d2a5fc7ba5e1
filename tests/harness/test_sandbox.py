"""Each claim of docs/sandbox.md, on the real runtime, for both Linux backends."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import requests
from support import UserProject, bash, read, wait_for, write

from runner.errors import UserError
from runner.harness import backends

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
METADATA = (
    "chown 1 {file}; chmod 600 {file}; touch -d @77 {file}; ln -s {file} via; chmod 700 via; "
    "python3 -c \"import os; f = os.open('{file}', os.O_RDONLY); os.fchmod(f, 0o750); os.utime(f, (7, 99))\""
)


@pytest.fixture(scope="module", params=["landlock", "bubblewrap"])
def probed(request, tmp_path_factory):
    """One run that tries everything, each try in a task of its own. Gives what each saw, and the folders."""
    try:
        backends.backend(request.param)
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
    os.utime(kept := project.write("shared/kept.txt", "KEPT"), (5, 5))
    commands = {f"read-{name}": f"cat {path}" for name, path in secrets.items()} | {
        "read-link": f"ln -s {secrets['dotenv']} link; cat link",
        "read-hard-link": f"ln {secrets['dotenv']} link; cat link",
        "read-search": f"grep -r TOP- {base}",
        "read-sibling": "sleep 1; cat ../*/private.txt",
        "read-environments": "env; cat /proc/*/environ",
        "write-outside": f"touch {outside}/a; touch {project.root}/a; touch ../a; echo x > {secrets['dotenv']}",
        "write-inside": "echo in > a && echo temp > $TMPDIR/b && cat a $TMPDIR/b",
        "metadata-outside": METADATA.format(file=kept),
        "metadata-inside": "touch f; ln -s f l; " + METADATA.format(file="l") + "; stat -c '%a %Y' f",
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


@pytest.mark.parametrize("way", ["bash", "run"])
def test_modes_owners_and_times_change_only_in_the_workspace(probed, way):
    saw, project, _, _ = probed
    kept, other = ((project.root / "shared" / name).stat() for name in ("kept.txt", "open.txt"))
    assert (kept.st_mode, kept.st_uid, kept.st_mtime) == (other.st_mode, other.st_uid, 5)
    assert "750 99" in saw[f"{way}-metadata-inside"]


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
@pytest.mark.slow
def test_the_harness_backend_confines_writes(project):
    target = Path(sys.prefix, f"sandbox-probe-{os.getpid()}")
    command = f"touch {target}; echo in > a; cat a"
    project.pipeline(
        {"a": {"prompt": "go"}, "b": {"run": ["sh", "-c", command]}}, {"a": [bash(command), {"text": "{{ result }}"}]}
    )
    tasks = project.demo("sandbox.backend=harness")["tasks"]
    assert tasks["a"]["text"].startswith("in") and tasks["b"]["text"] == "in" and not target.exists()


@pytest.mark.parametrize("place", [".", "..", "conf", "outputs/x"])
@pytest.mark.slow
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


def test_auto_needs_no_package_and_doctor_says_what_holds(project, tmp_path):
    target = project.write("mine.txt", "x")
    project.pipeline({"a": {"run": ["/bin/sh", "-c", f"/bin/chmod 0 {target} || echo refused"]}})
    assert project.run(env={"PATH": str(tmp_path)})["result"] == "refused" and target.stat().st_mode & 0o400
    said = project.cli("doctor", "model=demo", "sandbox.network=none").out
    assert re.search("by landlock. Stopped.*changing modes, owners and times.*The network is closed", said)


def test_off_linux_the_harness_backend_must_be_asked_for(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UserError, match=r"sandbox\.backend=harness, which confines writes but"):
        backends.backend.__wrapped__("auto")


@pytest.mark.parametrize("backend", ["landlock", "bubblewrap"])
@pytest.mark.slow
def test_network_none_closes_the_network(project, backend):
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = f"(: > /dev/tcp/127.0.0.1/{server.getsockname()[1]}) 2> /dev/null && echo open || echo closed"
        tasks = {"agent": {"prompt": "go"}, "run": {"run": ["bash", "-c", command]}}
        project.pipeline(tasks, {"agent": [bash(command), {"text": "{{ result }}"}]})
        runs = project.demo("-m", f"sandbox.backend={backend}", "sandbox.network=open,none")
    assert [run["result"].split() for run in runs] == [["open"] * 2, ["closed"] * 2]
    assert (
        "network: none" in project.cli("pipeline=p", "sandbox=danger-full-access", "sandbox.network=none", code=2).err
    )


SWAPPER = """
import ctypes, os, sys
os.mkdir("d"); open("d/note", "w").write("harmless"); os.symlink(sys.argv[1], "link")
while True:
    ctypes.CDLL(None).renameat2(-100, b"d", -100, b"link", 2)
"""


@pytest.mark.slow
def test_a_link_that_is_swapped_during_a_file_tools_call_gains_nothing(project, tmp_path):
    outside = project.write("../outside/note", SECRET).parent
    project.write("swap.py", SWAPPER)
    start = {"tool": "bash", "args": {"command": f"python3 swap.py {outside} > /dev/null 2>&1 & sleep 0.5"}}
    grep = {"tool": "grep", "args": {"pattern": "TOP-", "path": "d"}}
    steps = [step for n in range(60) for step in (read("d/note"), write(f"d/new{n}"), *([grep] if n % 3 == 0 else []))]
    task = {"prompt": "go", "plugins": "persistent", "max_steps": 300}
    # A check reads its file while the shell is still there.
    peek = {"file": "d/note", "expr": "{'passed': false, 'reason': text}"}
    checked = {**task, "for_each": [1, 2, 3], "max_failures": 3, "checks": {f"c{n}": peek for n in range(200)}}
    script = {"a": [start, *steps, {"text": "done"}], "checked": [start, {"text": "done"}]}
    project.pipeline({"a": task, "checked": checked}, script, files={"swap.py": "swap.py"})
    record = project.demo()
    seen = "\n".join(project.tool_results(record, "a"))
    assert SECRET not in json.dumps(record)
    assert "harmless" in seen and "cannot read" in seen and SECRET not in seen
    assert [path.name for path in outside.iterdir()] == ["note"]


def test_file_tools_still_edit_keep_modes_and_notice_a_change(project):
    def edit(old, new):
        return {"tool": "edit", "args": {"file_path": "a/b/f.sh", "old_string": old, "new_string": new}}

    steps = [write("a/b/f.sh", "one"), bash("chmod +x a/b/f.sh"), edit("one", "stale"), read("a/b/f.sh")]
    steps += [
        edit("one", "two"),
        edit("two", "three"),
        write("a"),
        read("gone"),
        bash("ls -A a/b; test -x a/b/f.sh && cat a/b/f.sh"),
    ]
    steps += [{"tool": "grep", "args": {"pattern": "thr"}}, {"tool": "glob", "args": {"pattern": "**/*.sh"}}]
    project.pipeline({"a": {"prompt": "go"}}, {"a": [*steps, {"text": "done"}]})
    seen = project.tool_results(project.demo(), "a")
    assert "changed since it was read" in seen[2] and "not a regular file" in seen[6] and "not found" in seen[7]
    assert seen[8].split() == ["f.sh", "three"] and "three" in seen[9] and "a/b/f.sh" in seen[10]


# It also tries to pass for an unconfined process, and to be gone before the server looks.
CALLER = """
import resource, socket, sys, urllib.error, urllib.request
try:
    resource.setrlimit(10, (-1, -1))
except ValueError:
    pass
port, path, body = int(sys.argv[1]), sys.argv[2], sys.argv[3].encode()
headers = {"content-type": "application/json", "x-forwarded-for": "127.0.0.9"}
try:
    urllib.request.urlopen(urllib.request.Request(f"http://127.0.0.1:{port}{path}", body, headers))
except urllib.error.HTTPError as error:
    print(error.code, error.read().decode())
with socket.create_connection(("127.0.0.1", port)) as hasty:
    hasty.sendall(b"POST %b HTTP/1.1\\r\\nHost: localhost\\r\\nContent-Type: application/json\\r\\n" % path.encode()
                  + b"Content-Length: %d\\r\\n\\r\\n%b" % (len(body), body))
"""


@pytest.mark.parametrize("verb", ["serve", pytest.param("ui", marks=pytest.mark.slow)])
def test_a_confined_task_cannot_use_the_projects_own_servers(project, verb):
    path, body = {
        "serve": ("/agent/run", {"message": "hello", "sessionId": "planted"}),
        "ui": ("/api/2.0/mlflow/experiments/create", {"name": "planted"}),
    }[verb]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    project.pipeline({"a": {"run": ["python", "-c", CALLER, str(port), path, json.dumps(body)]}})
    if verb == "ui":
        project.run("pipeline.tasks.a.run=[true]", "mlflow.enabled=true")
    server = project.start(verb, "--port", port, "model=demo", start_new_session=True, stderr=subprocess.DEVNULL)
    http, url = requests.Session(), f"http://127.0.0.1:{port}"
    http.trust_env = False

    def is_up():
        with suppress(requests.ConnectionError):
            return http.get(f"{url}/health").ok

    try:
        wait_for(is_up)
        for record in project.run("-m", "sandbox=read-only", "sandbox.backend=landlock,bubblewrap,harness"):
            assert record["result"].startswith("403") and "confined task may not" in record["result"]
        assert not list(project.root.glob("sessions/named/*.json"))
        assert http.post(url + path, json=body).ok  # MLflow would refuse a second experiment of that name
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait()
