"""Real models. Each test is skipped unless its variable is set:

DEEPSEEK_API_KEY=... pytest -m live
LOCAL_MODEL_URL=http://127.0.0.1:8080/v1 LOCAL_MODEL_ID=NAME pytest -m live
"""

import pytest
from support import artifact

pytestmark = pytest.mark.live


def required(host_variables, name):
    return host_variables.get(name) or pytest.skip(f"{name} is not set")


def test_a_local_server_answers_and_its_tokens_are_counted(project, host_variables):
    url = required(host_variables, "LOCAL_MODEL_URL")
    project.pipeline({"ask": {"plugins": "none", "prompt": "What is the capital of France? Answer in one sentence."}})
    record = project.run(
        *("model=local", f"model.base_url={url}", f"model.id={host_variables.get('LOCAL_MODEL_ID', 'local')}"),
        *("model.temperature=0", "model.max_tokens=200"),
    )
    print(record["result"], record["tokens"])
    assert "Paris" in record["result"]
    assert record["tokens"]["input"] + record["tokens"]["cache_read"] > 0
    assert record["tokens"]["output"] > 0
    assert (record["scripted"], record["cost_usd"]) == (False, None)
    assert "byte-identical" in project.cli("replay", "last").out


@pytest.mark.parametrize("name", ["deepseek-chat", "deepseek-reasoner"])
def test_deepseek_uses_tools_and_hands_in_data(project, host_variables, name):
    key = required(host_variables, "DEEPSEEK_API_KEY")
    project.write("word.txt", "marmalade\n")
    task = {
        "plugins": "files",
        "prompt": "Read word.txt. Write its word in capitals to loud.txt, then hand in the word as you read it.",
        "outputs": ["loud.txt"],
        "schema": {"type": "object", "required": ["word"], "properties": {"word": {"type": "string"}}},
    }
    project.pipeline({"shout": task}, files={"word.txt": "word.txt"})
    address = {key: host_variables[key] for key in ["DEEPSEEK_BASE_URL"] if key in host_variables}
    record = project.run(f"model={name}", "budget.usd=0.05", env={"DEEPSEEK_API_KEY": key, **address})
    assert record["tasks"]["shout"]["data"] == {"word": "marmalade"}
    assert artifact(record, "shout/loud.txt").strip() == "MARMALADE"
    assert 0 < record["cost_usd"] < 0.05
