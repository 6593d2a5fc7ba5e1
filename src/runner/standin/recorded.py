"""The replies of a replay: what the model said in a past session."""

import json
from pathlib import Path

from runner.errors import TaskError
from runner.redaction import Redactor
from runner.standin.wire import Reply, Request
from runner.store.sessionlog import Conversation


class Recorded:
    def __init__(self, log: Path | None, workspace: Path, redact: Redactor) -> None:
        past = Conversation.read(log, redact) if log and log.is_file() else Conversation("", "", [])
        self._steps = iter([call for call in past.calls if not call.error and not call.compaction])
        self._summaries = iter([call for call in past.calls if call.compaction])
        # Models write absolute paths, and the workspace is a new one.
        self._moved = (past.cwd, str(workspace))

    def __call__(self, request: Request) -> Reply:
        compacting = "x-deepseek-harness-compact" in request.headers
        call = next(self._summaries if compacting else self._steps, None)
        if call is None:
            raise TaskError("the replay needs a model reply that the recorded run does not have")
        tools = [(tool.name, json.loads(tool.arguments.replace(*self._moved))) for tool in call.tools]
        return Reply(call.text, tools, fault="cut" if call.cut_off else None, usage=call.tokens.model_dump())
