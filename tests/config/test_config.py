"""A project's config, and the mistakes in it."""

import pytest
from inprocess import refusal, specs

HELLO = {"prompt": "Hello"}
COUNT = {"prompt": "Count", "schema": {"type": "object", "properties": {"total": {"type": "integer"}}}}


@pytest.mark.parametrize(
    ("task", "words"),
    [
        ({"promt": "x"}, ["tasks.b", "Did you mean 'prompt'?"]),
        ({**HELLO, "depends_on": "count"}, ["tasks.b", "Choose from:", "needs"]),
        ({**HELLO, "needs": "cuont"}, ["tasks.b.needs", "Did you mean 'count'?"]),
        ({**HELLO, "needs": "b"}, ["tasks.b.needs", "a cycle, b -> b"]),
        ({**HELLO, "persona": "CRITIC"}, ["tasks.b", "Did you mean 'critic'?"]),
        ({**HELLO, "model": "deepseek-caht"}, ["tasks.b", "Did you mean 'deepseek-chat'?"]),
        ({**HELLO, "skills": ["report_styl"]}, ["tasks.b", "Did you mean 'report-style'?"]),
        ({**HELLO, "timeout": "soon"}, ["tasks.b.timeout", "not a duration"]),
        ({**HELLO, "outputs": ["../x"]}, ["tasks.b.outputs", "inside the workspace"]),
        ({**HELLO, "context": ["note.md"]}, ["tasks.b", "context", "Did you mean 'notes.md'?"]),
        ({**HELLO, "context": ["~nobody-at-all/x"]}, ["tasks.b", "unknown file"]),
        ({**HELLO, "schema": {"type": "text"}}, ["tasks.b", "not valid JSON Schema"]),
        ({**HELLO, "checks": {"c": {"contain": "x"}}}, ["tasks.b.checks.c", "Did you mean 'contains'?"]),
        ({**HELLO, "run": ["true"]}, ["tasks.b", "exactly one of"]),
        ({"prompt": "{{ inputs.topik }}"}, ["tasks.b.prompt", "Did you mean 'topic'?"]),
        ({"prompt": "{{ tasks.count.data.totl }}"}, ["tasks.b.prompt", "Did you mean 'total'?"]),
        ({"prompt": "{{ topic }}"}, ["tasks.b.prompt", "write inputs.topic"]),
        ({"prompt_file": "note.md"}, ["tasks.b.prompt_file", "Did you mean 'notes.md'?"]),
        ({"run": "echo hello"}, ["tasks.b.run", "write a list"]),
        ({"call": "tools:clena"}, ["tasks.b", "Did you mean 'clean'?"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_a_mistake_in_a_pipeline_names_file_key_and_fix(project, task, words):
    project.write("notes.md", "Notes")
    project.write("tools.py", "def clean(workspace): ...")
    project.pipeline({"count": COUNT, "b": task}, inputs={"topic": "tea"})
    said = refusal(project)
    assert all(each in said for each in ["pipelines/p.yaml", *words]), said


@pytest.mark.parametrize(
    ("file", "content", "argument", "words"),
    [
        ("conf/config.yaml", {"repeat": 3}, "cache=never", "Did you mean 'repeats'?"),
        ("conf/config.yaml", {"model": "dmeo"}, "cache=never", "Did you mean 'demo'?"),
        ("conf/persona/mine.yaml", {"promt": "x"}, "persona=mine", "Did you mean 'prompt'?"),
        ("conf/model/mine.yaml", {"provider": "openai", "id": "x"}, "model=mine", "set base_url"),
        ("conf/model/mine.yaml", {"provider": "deepseek", "id": "x", "api_key_env": "sk-1"}, "model=mine", ".env"),
        ("conf/demo/p.yaml", {"helo": [{"text": "x"}]}, "model=demo", "Did you mean 'hello'?"),
    ],
)
def test_a_mistake_in_conf_names_its_file(project, file, content, argument, words):
    project.pipeline({"hello": HELLO})
    project.write(file, content)
    said = refusal(project, argument)
    assert file in said
    assert words in said


def test_a_model_without_its_key_is_refused_and_never_scripted(project):
    project.pipeline({"hello": HELLO})
    said = project.cli("pipeline=p", code=2).err
    assert "DEEPSEEK_API_KEY" in said
    assert "model=demo" in said


def test_the_command_line_beats_an_experiment_which_beats_the_projects_config(project):
    project.pipeline({"hello": HELLO})
    project.write("conf/config.yaml", {"model": "glm", "persona": "critic", "plugins": "files", "concurrency": 2})
    project.write("conf/experiment/e.yml", {"model": "openai", "persona": "analyst", "concurrency": 3})
    project.write("conf/persona/executive.yaml", {"prompt": "Mine: ${HOME} {{ x }}"})

    def chosen(*arguments):
        [spec] = specs(project, *arguments)
        return *(spec.choices[group] for group in ("model", "persona", "plugins")), spec.settings.concurrency

    assert chosen() == ("glm", "critic", "files", 2)
    assert chosen("+experiment=e") == ("openai", "analyst", "files", 3)
    assert chosen("+experiment=e", "model=demo", "concurrency=4") == ("demo", "analyst", "files", 4)
    assert specs(project, "persona=executive")[0].agent("hello").persona.prompt == "Mine: ${HOME} {{ x }}"


def test_inputs_can_be_required_and_typed(project):
    inputs = {"a": "???", "b": {"type": "int"}, "c": {"default": 2}, "d": {"type": "list", "required": False}}
    project.pipeline({"hello": HELLO}, inputs=inputs)
    assert "Add inputs.a=VALUE" in refusal(project, "inputs.b=1")
    assert specs(project, "inputs.a=1.10", "inputs.b=1")[0].inputs == {"a": "1.10", "b": 1, "c": 2, "d": None}
