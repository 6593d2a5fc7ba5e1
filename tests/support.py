"""A user's project and a model server, for tests that drive the real runtime."""

import json
import os
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import yaml

from benchmarks.openai_server import BothFormatsServer
from runner.mock_model.messages import Reply


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)


class UserProject:
    def __init__(self, root):
        self.root = Path(root)
        self.root.mkdir(parents=True, exist_ok=True)

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        elif isinstance(content, str):
            path.write_text(textwrap.dedent(content).lstrip("\n"), encoding="utf-8")
        else:
            path.write_text(yaml.safe_dump(content, allow_unicode=True, sort_keys=False), encoding="utf-8")
        return path

    def pipeline(self, tasks, script=None, **keys):
        """Write the pipeline `p`, and what model=demo says in it."""
        self.write("pipelines/p.yaml", {**keys, "tasks": tasks})
        if script:
            self.write("conf/demo/p.yaml", script)

    def start(self, *args, env=None, **popen):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **popen}
        command = [sys.executable, "-m", "runner", *map(str, args)]
        return subprocess.Popen(command, cwd=self.root, env=self.environment(env), text=True, **streams)

    def environment(self, extra=None):
        return {**{k: v for k, v in os.environ.items() if not k.startswith("DEEPSEEK_")}, **(extra or {})}

    def cli(self, *args, code=0, env=None):
        """Run a command, and require this exit code and no traceback."""
        process = self.start(*args, env=env)
        out, err = process.communicate(timeout=600)
        assert "Traceback (most recent call last)" not in err, err
        assert process.returncode == code, f"exit code {process.returncode}\n{out}\n{err}"
        return Done(process.returncode, out, err)

    def run(self, *args, code=0, env=None):
        """Run the pipeline `p`, and return its run.json."""
        return self.cli("pipeline=p", *args, "--json", code=code, env=env).json

    def demo(self, *args, code=0, env=None):
        return self.run("model=demo", *args, code=code, env=env)

    def log(self, record, task, role="agent"):
        """The events of a task's session."""
        path = self.root / record["tasks"][task]["results"][0]["sessions"][role]
        return [json.loads(line) for line in path.read_bytes().splitlines()]

    def tool_results(self, record, task):
        results = [event["data"]["message"] for event in self.log(record, task) if event["type"] == "tool/result"]
        return ["".join(block.get("text", "") for block in message["content"]) for message in results]

    def events(self):
        """The whole lines of every journal."""
        journals = self.root.glob("outputs/*/*/events.jsonl")
        return [json.loads(line) for path in journals for line in path.read_bytes().split(b"\n")[:-1]]

    def mlflow(self):
        from mlflow import MlflowClient

        return MlflowClient(f"sqlite:///{self.root}/mlflow.db")

    def mlflow_runs(self):
        client = self.mlflow()
        return client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])


class ModelServer(BothFormatsServer):
    """Records requests. Set `reply` to a function of the request; by default it answers "ok"."""

    key = "sk-test-0123456789abcdef"

    def __init__(self):
        self.requests = []
        self.reply = lambda request: Reply("ok")
        super().__init__(self._record)

    def _record(self, request):
        self.requests.append(request)
        return self.reply(request)

    def asked(self, words):
        """The requests whose prompt has these words."""
        return [request for request in self.requests if words in prompt_of(request)]


def prompt_of(request):
    """The first thing that the user said."""
    return request.texts_from("user")[0]


def bash(command):
    return {"tool": "bash", "args": {"description": "Run it", "command": command}}


def write(path, content="x"):
    return {"tool": "write", "args": {"file_path": str(path), "content": content}}


def read(path):
    return {"tool": "read", "args": {"file_path": str(path)}}


def submit(**data):
    return {"tool": "submit_result", "args": data}


def artifact(record, path):
    return Path(record["dir"], "artifacts", path).read_text(encoding="utf-8")


def statuses(record):
    return {name: task["status"] for name, task in record["tasks"].items()}


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.02)
    return found


def runtimes_of(process):
    children = psutil.Process(process.pid).children()
    return [child for child in children if "deepseek-harness" in command_of(child)]


def command_of(process):
    try:
        return " ".join(process.cmdline())
    except psutil.NoSuchProcess:
        return ""


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
