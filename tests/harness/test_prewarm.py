"""The runtime that starts while the config is being composed."""

import json
import os

import pytest
from support import ModelServer, runtimes_of

from runner.mock_model.messages import Reply

# No config can be composed before the pipeline's file is read. This notes the runtimes that exist at that moment.
SITECUSTOMIZE = """
import json, os, sys

def note_runtimes(event, arguments):
    if event == "open" and str(arguments[0]).endswith("pipelines/p.yaml") and not os.path.exists("early.json"):
        import psutil

        found = [each.pid for each in psutil.Process().children() if "deepseek-harness" in " ".join(each.cmdline())]
        with open("early.json", "w") as file:
            json.dump(found, file)

sys.addaudithook(note_runtimes)
"""


@pytest.fixture
def runtimes(project):
    """Runs a pipeline. Gives the ids of its runtimes before the config was composed, and during its model call."""
    project.pipeline({"a": {"prompt": "go"}})
    hook = project.write("../hook/sitecustomize.py", SITECUSTOMIZE)

    def run(server, *overrides, **variables):
        (early := project.root / "early.json").unlink(missing_ok=True)
        server.reply = lambda _: Reply(json.dumps([each.pid for each in runtimes_of(process)]))
        path = os.pathsep.join([str(hook.parent), *filter(None, [os.environ.get("PYTHONPATH")])])
        process = project.start("pipeline=p", *overrides, env={"PYTHONPATH": path, **variables})
        out, err = process.communicate(timeout=120)
        assert process.returncode == 0, err
        return json.loads(early.read_text()), json.loads(out)

    return run


@pytest.mark.slow
def test_a_runtime_starts_before_the_config_is_composed_and_serves_only_the_same_model(runtimes, model):
    early, serving = runtimes(model)
    assert (len(early), len(serving)) == (0, 1)  # a new project has no last model

    early, serving = runtimes(model)
    assert len(early) == 1 and serving == early

    early, serving = runtimes(model, "model.idle_timeout=99")
    assert len(early) == len(serving) == 1 and serving != early


@pytest.mark.slow
def test_a_prewarmed_runtime_has_todays_key_and_address(runtimes, model):
    runtimes(model)
    other, key = ModelServer(), "sk-another-key-0123456789"
    early, serving = runtimes(other, DEEPSEEK_BASE_URL=other.url, DEEPSEEK_API_KEY=key)
    other.close()
    assert len(early) == 1 and serving == early
    assert len(model.requests) == 1 and [each.headers["x-api-key"] for each in other.requests] == [key]
