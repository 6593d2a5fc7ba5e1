"""A running bridge, and a model that does as the last message says."""

import json
import re
import subprocess
import tempfile
from pathlib import Path

import requests
from support import ModelServer, UserProject, wait_for

from runner.mock_model.messages import Reply


def said(request):
    """The user's messages, without the context that the harness adds."""
    texts = []
    for message in request.body["messages"]:
        content = message["content"]
        if message["role"] == "user":
            texts += [content] if isinstance(content, str) else [b["text"] for b in content if b["type"] == "text"]
    return [text for text in texts if not text.startswith(("Current runtime context", "<system-reminder>"))]


def echo_or_run(request):
    """`run: COMMAND` is answered with its output, and most other messages with all that the user has said."""
    last, content = said(request)[-1], request.body["messages"][-1]["content"]
    if isinstance(content, list) and content[-1]["type"] == "tool_result":
        return Reply(request.tool_results[-1] or "no output")
    word, _, rest = last.partition(": ")
    if word == "run":
        described = {"description": "Run it"} if "description" in request.tools["bash"]["properties"] else {}
        return Reply(tools=[("bash", {**described, "command": rest})])
    if word == "fault":
        return Reply("The start", fault=int(rest) if rest.isdigit() else rest)
    return Reply(json.dumps(said(request), ensure_ascii=False), delay=600 if word == "hang" else 0)


def echo_project(root, **config):
    project, model = UserProject(root), ModelServer()
    project.write("conf/config.yaml", {"mlflow": {"enabled": False}, **config})
    project.write(".env", f"DEEPSEEK_API_KEY={model.key}\nDEEPSEEK_BASE_URL={model.url}\n")
    model.reply = echo_or_run
    return project, model


def requests_ending_in(model, message):
    return [request for request in model.requests if said(request)[-1] == message]


class Bridge:
    def __init__(self, project, *args, env=None):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self.process = project.start("serve", "--port", 0, *args, env=env, stdout=subprocess.DEVNULL, stderr=self._log)
        wait_for(lambda: "Listening" in self.log or self.process.poll() is not None, 300)
        assert "Listening" in self.log, self.log
        self.url = "http://127.0.0.1:" + re.search(r"Listening on \S+:(\d+)", self.log)[1]

    @property
    def log(self):
        return Path(self._log.name).read_text(encoding="utf-8")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            code = self.process.wait(600)
        finally:
            self.process.kill()
        with self._log:
            assert "Traceback" not in self.log, self.log
            assert code in (0, -9), self.log

    def get(self, path, **options):
        return requests.get(self.url + path, timeout=300, **options)

    def post(self, path, json=None, **options):
        return requests.post(self.url + path, json=json, timeout=300, **options)

    def send(self, message, session=None, **options):
        return self.post("/agent/run", {"message": message, "sessionId": session}, **options)

    def say(self, message, session=None, **options):
        response = self.send(message, session, **options)
        assert response.status_code == 200, response.text
        return response.json()["reply"]

    def stream(self, message, session=None):
        """Returns once the turn is in the queue."""
        stream = events(self.post("/agent/stream", {"message": message, "sessionId": session}, stream=True))
        assert next(stream)[0] == "queued"
        return stream

    def finished(self, run_id):
        def ended():
            run = self.get(f"/runs/{run_id}").json()
            return run["status"] not in ("pending", "running") and run

        return wait_for(ended)


def events(response):
    assert response.headers["content-type"].startswith("text/event-stream"), response.text
    with response:
        for line in response.iter_lines(chunk_size=1):
            field, _, value = line.decode().partition(": ")
            if field == "event":
                name = value
            elif field == "data":
                yield name, json.loads(value)


def problem(response, status):
    assert response.status_code == status, response.text
    assert response.json()["ok"] is False
    return response.json()["error"]
