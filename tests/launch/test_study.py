"""Studies with Hydra's Optuna sweeper."""

import re
from pathlib import Path

import pytest
import yaml
from inprocess import cli

import runner
from runner.mock_model.messages import Reply

OPTUNA = ["-m", "hydra/sweeper=optuna", "hydra.sweeper.sampler.seed=1"]
# Highest at x = 3.
HILL = {"a": {"run": ["echo", "{{ inputs.x }}"], "scores": {"height": {"expr": "9 - (data - 3) ** 2"}}}}


def sweep_folder(records):
    return Path(records[0]["dir"]).with_name(records[0]["sweep"])


def best_of(records):
    return yaml.safe_load((sweep_folder(records) / "optimization_results.yaml").read_text())


@pytest.mark.slow
def test_the_shipped_example_finds_the_best_persona_and_temperature(project, model):
    def reply(request):
        is_good = request.body["temperature"] < 0.5 and "sceptical" in str(request.body["system"])
        return Reply("Answer: 4" if is_good else "Answer: 5")

    model.reply = reply
    project.write("sums.jsonl", '{"id": "a", "question": "2 + 2?", "answer": 4}\n')
    records = project.cli(
        "+experiment=tune", "inputs.dataset=sums.jsonl", "hydra.sweeper.sampler.seed=1", "--json"
    ).json
    best = best_of(records)
    assert len(records) == 12 and len({record["sweep"] for record in records}) == 1
    assert best["best_value"] == 1 and best["best_params"]["persona"] == "critic"
    assert best["best_params"]["model.temperature"] < 0.5
    assert {name.startswith("critic") for name in runner.compare(project=project.root).best} == {True}


def test_plan_shows_a_studys_graph_and_search_space_and_stores_nothing(project):
    shown = cli(project, "plan", "+experiment=tune", "repeats=2", "hydra.sweeper.storage=sqlite:///study.db").out
    assert "analyst | critic | executive" in shown and "12 trials of 2 runs each, tuned for score/correct" in shown
    assert re.search(r"model.temperature +interval\(0.0, 1.0\)", shown)
    assert not list(project.root.glob("outputs/*/*/run.json")) and not (project.root / "study.db").exists()


@pytest.mark.parametrize(
    ("extra", "pick"), [([], max), pytest.param(["lower_is_better=height"], min, marks=pytest.mark.slow)]
)
@pytest.mark.slow
def test_the_direction_follows_the_objective(project, extra, pick):
    project.pipeline(HILL, inputs={"x": 0.0, "label": ""})
    space = ["inputs.x=interval(0.0,6.0)", "inputs.label=甲,it's", "hydra.sweeper.n_trials=5", "repeats=2"]
    records = project.run(*OPTUNA, *space, "objective=score/height", *extra)
    assert len(records) == 10 and {record["arm"]["inputs.label"] for record in records} == {"甲", "it's"}
    assert best_of(records)["best_value"] == pytest.approx(pick(record["scores"]["height"] for record in records))


@pytest.mark.slow
def test_one_budget_holds_over_all_rounds(project):
    project.pipeline({"a": {"prompt": "x", "plugins": "none"}}, {"a": [{"text": "ok", "usage": {"input": 100}}]})
    space = ["model.temperature=interval(0.0,1.0)", "hydra.sweeper.n_jobs=1", "objective=tokens"]
    assert len(project.demo(*OPTUNA, *space, "budget.sweep.tokens=250", code=1)) == 3


@pytest.mark.slow
def test_a_failed_trial_has_no_value_and_stops_the_study_unless_that_is_allowed(project):
    project.pipeline({"a": {"run": ["sh", "-c", "test {{ inputs.x }} = slow && sleep 0.3"]}}, inputs={"x": ""})
    study = [*OPTUNA, "pipeline=p", "inputs.x=slow,broken", "objective=time", "hydra.sweeper.n_trials=6"]
    assert "max_failure_rate" in project.cli(*study, code=1).err
    records = project.cli(*study, "hydra.sweeper.max_failure_rate=1", "--json", code=1).json
    assert len(records) == 6 and best_of(records)["best_params"] == {"inputs.x": "slow"}


@pytest.mark.slow
def test_several_objectives_under_joblib_give_a_pareto_front_and_one_mlflow_parent(project):
    project.pipeline(HILL, inputs={"x": 0.0})
    space = ["inputs.x=interval(0.0,6.0)", "hydra.sweeper.n_trials=4", "objective=[score/height,time]"]
    records = project.run(*OPTUNA, *space, "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "mlflow.enabled=true")
    assert len(best_of(records)["solutions"]) == len(runner.compare(project=project.root).best) > 0
    runs = project.mlflow_runs()
    (parent,) = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    assert [run.info.status for run in runs] == ["FINISHED"] * 5
    assert "comparison.html" in [each.path for each in project.mlflow().list_artifacts(parent.info.run_id)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["hydra/launcher=joblib", "budget.sweep.tokens=5"], "budget.sweep cannot be enforced"),
        (["hydra/launcher=basic", "executor=ray"], "Remove one"),
        (["hydra/launcher=basic,joblib"], "cannot be swept"),
        (["objective=score/heigth"], "Did you mean 'height'"),
        (["objective=height"], "Write score/NAME"),
        (["inputs.x=interval(0,1)"], "hydra/sweeper=optuna"),
        (["hydra/sweeper=optuna", "inputs.x=1,2"], "Add objective="),
        # The sampler might not have come to these until many trials had been paid for.
        (["hydra/sweeper=optuna", "objective=time", "persona=analyst,critik"], "Did you mean 'critic'"),
        (["hydra/sweeper=optuna", "objective=time", "model.temperature=interval(0.0,2.01)"], "temperature"),
    ],
)
def test_mistakes_are_refused_before_any_run(project, arguments, message):
    project.pipeline(HILL, inputs={"x": 0})
    with pytest.raises(runner.UserError, match=re.escape(message)):
        runner.run_many("pipeline=p", "model=demo", *arguments, project=project.root)
    assert not project.events()
    assert message in cli(project, "plan", "-m", "pipeline=p", "model=demo", *arguments, code=2).err
