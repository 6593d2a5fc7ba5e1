"""Runs, `plan` and `--cfg` have one composition, and it is Hydra's."""

from itertools import product

import hydra
import pytest
import yaml
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from inprocess import cli, specs
from omegaconf import OmegaConf
from support import UserProject

from runner.config import source
from runner.config.compose import Composer
from runner.errors import UserError
from runner.project_dir import ProjectDir

OPTIONS = {
    "conf/model/cold.yaml": "temperature: 0",
    "conf/model/price/ours.yaml": "input: 7\noutput: 9",
    "conf/extra/cool.yaml": "temperature: 0.1",
    "conf/extra/glm.yaml": "# @package _global_\nmodel: {max_tokens: 5}",
    "conf/extra/everywhere.yaml": "# @package _global_\ndefaults: [/model/cold@model]",
    "conf/more.yaml": "model: {max_tokens: 9}",
}
DEFAULTS = ["more", "model/cold", {"model/price": "ours"}, {"/extra@model": "cool"}, {"optional extra": "${model}"}]
OVERLAYS = [{"model": {"temperature": 0.2}}, {"persona": {"prompt": "Mine"}}, {"persona": "executive"}, {"model": {}}]
CRITICS = ["prompt: Hi", "defaults: [analyst]", "# @package _global_\npersona: {prompt: Hi}\nmodel: {max_tokens: 9}"]
TYPED = ["+model/price=ours", "+experiment=e", "+extra@model=cool", "+extra@other=everywhere", "+model@other=glm"]
FILE = st.tuples(st.lists(st.sampled_from(DEFAULTS), max_size=2, unique_by=str), st.sampled_from([{}, {}, *OVERLAYS]))


def hydras_own(project, arguments):
    with source.project_search_path(project), hydra.initialize(None, version_base="1.3"):
        return OmegaConf.to_container(hydra.compose("runner", arguments))


@settings(max_examples=12, phases=[Phase.explicit, Phase.generate])
@given(FILE, st.sampled_from(OVERLAYS), st.sampled_from(CRITICS), st.lists(st.sampled_from(TYPED), max_size=1))
@example(([], {}), {}, CRITICS[0], [])
@example(([], {}), {}, CRITICS[0], ["+model/price=ours"])
@example((["model/cold"], {}), {}, CRITICS[0], [])
@example(([{"optional extra": "${model}"}], {}), {}, CRITICS[0], [])
@pytest.mark.slow
def test_each_arm_is_what_hydra_composes(tmp_path_factory, config, experiment, critic, typed):
    project = UserProject(tmp_path_factory.mktemp("tree"))
    for name, text in (OPTIONS | {"conf/persona/critic.yaml": critic}).items():
        project.write(name, text)
    project.write("conf/config.yaml", {"defaults": [*config[0], "_self_"], **config[1]})
    project.write("conf/experiment/e.yaml", experiment)
    opened = ProjectDir.open(project.root)
    shared = Composer(opened)
    for persona, model in product(["analyst", "critic"], ["openai", "glm"]):
        arguments = [f"persona={persona}", f"model={model}", *typed]
        try:
            expected = hydras_own(opened, arguments)
        except hydra.errors.HydraException:
            with pytest.raises(UserError):
                shared.compose(arguments)
        else:
            assert shared.compose(arguments).tree == expected


def test_a_price_from_a_nested_group_trips_the_budget(project, model):
    project.write("conf/model/price/ours.yaml", {"input": 10**6})
    project.pipeline({"a": {"prompt": "go"}, "b": {"prompt": "go", "needs": ["a"]}})
    assert "budget.usd" in project.run("model=deepseek-flash", "+model/price=ours", "budget.usd=5", code=1)["error"]


def test_cfg_shows_what_the_run_gets(project):
    project.write("conf/agent/writer.yaml", {"model": "glm", "persona": "critic"})
    project.pipeline({"a": {"prompt": "{{ inputs.version }}"}}, inputs={"version": "1", "other": 2})
    arguments = ["agent=writer", "inputs.version=1.5", "model.temperature=0.3"]
    shown = yaml.safe_load(cli(project, "pipeline=p", *arguments, "--cfg", "job", "--resolve").out)
    (spec,) = specs(project, *arguments)
    agent = spec.agent("a")
    assert (shown["model"]["id"], shown["model"]["temperature"]) == (agent.model.id, 0.3) == ("glm-5.2", 0.3)
    assert (shown["persona"]["prompt"], shown["inputs"]) == (agent.persona.prompt, spec.inputs)
    assert "id: glm-5.2" in cli(project, "pipeline=p", *arguments, "--cfg", "job", "--package", "model").out
    assert "id: glm-5.2" in cli(project, "pipeline=p", *arguments, "--cfg", "all").out
