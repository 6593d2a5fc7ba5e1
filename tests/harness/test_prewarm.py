"""The runtime that starts while the config is being composed."""

from support import ModelServer, runtimes_of

from runner.mock_model.messages import Reply


def test_a_runtime_that_was_started_early_serves_only_the_same_model_and_key(project, model):
    project.pipeline({"a": {"prompt": "go"}})
    project.run()
    other = ModelServer()
    other.reply = lambda _: Reply(f"{len(runtimes_of(process))} runtime")
    variables = {"DEEPSEEK_BASE_URL": other.url, "DEEPSEEK_API_KEY": "sk-another-key-0123456789"}
    for words in ([], ["model.idle_timeout=99"]):  # the guess is right, and then wrong
        process = project.start("pipeline=p", *words, env=variables)
        assert process.communicate()[0] == "1 runtime\n"
    other.close()
    assert len(model.requests) == 1 and {each.headers["x-api-key"] for each in other.requests} == {
        variables["DEEPSEEK_API_KEY"]
    }
