"""What reaches a real MLflow store."""

import socket
from pathlib import Path

import mlflow
import pytest
from support import write

import runner

TASKS = {
    "写": {"prompt": "go", "outputs": ["out.md"], "scores": {"clear": {"judge": "Clear?"}}},
    "sum": {"run": ["echo", "3"], "needs": ["写"]},
}
SCRIPT = {
    "写": [write("out.md"), {"text": "Done."}],
    "写.judge": [{"tool": "submit_result", "args": {"reason": "Short.", "passed": True, "score": 0.5}}],
}


def traces_of(project, run):
    mlflow.set_tracking_uri(f"sqlite:///{project.root}/mlflow.db")
    return mlflow.search_traces(locations=[run.info.experiment_id], run_id=run.info.run_id, return_type="list")


def test_a_sweep_is_a_parent_with_a_full_run_for_each_job(project):
    project.pipeline(TASKS, SCRIPT, inputs={"topic": "x" * 7000})
    records = project.demo("-m", "persona=analyst,critic", "mlflow.enabled=true")
    project.cli("sync", "last")  # a second upload adds nothing
    runs = {run.info.run_id: run for run in project.mlflow_runs()}

    assert len(runs) == 3 and {run.info.status for run in runs.values()} == {"FINISHED"}
    for record, persona in zip(records, ("analyst", "critic"), strict=True):
        run = runs[record["mlflow_run_id"]]
        assert runs[run.data.tags["mlflow.parentRunId"]].data.tags["runner.id"] == record["sweep"]
        assert (run.info.run_name, run.data.params["persona"], run.data.tags["runner.scripted"]) == (
            persona,
            persona,
            "true",
        )
        assert {bucket: run.data.metrics[f"tokens/{bucket}"] for bucket in record["tokens"]} == record["tokens"]
        assert (
            run.data.metrics["score/clear"] == 0.5
            and {"cost/usd", "time/seconds", "task/写/tokens"} <= run.data.metrics.keys()
        )
        assert len(project.mlflow().get_metric_history(run.info.run_id, "tokens/input")) == 1
        folder = Path(project.mlflow().download_artifacts(run.info.run_id, "", str(project.root / persona)))
        expected = [
            "config/config.yaml",
            "sessions/写/1.jsonl",
            "transcripts/写/1.md",
            "outputs/写/out.md",
            "graph.svg",
            "run.json",
        ]
        assert [name for name in expected if not (folder / name).is_file()] == []

        traces = {trace.info.tags["mlflow.traceName"]: trace for trace in traces_of(project, run)}
        assert traces.keys() == TASKS.keys()
        kinds = [span.span_type for span in traces["写"].data.spans]
        assert (kinds.count("CHAT_MODEL"), kinds.count("TOOL")) == (3, 2)
        assert traces["写"].info.token_usage["total_tokens"] == sum(record["tokens"].values())
        assert [(each.name, each.value, each.rationale) for each in traces["写"].info.assessments] == [
            ("clear", 0.5, "Short.")
        ]


@pytest.mark.parametrize("hung", [False, True])
def test_a_server_that_is_down_or_hung_loses_nothing(project, hung):
    project.pipeline({"a": {"run": ["echo", "1"]}})
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if hung:
            server.listen()
        done = project.cli(
            "pipeline=p", "mlflow.enabled=true", f"mlflow.uri=http://127.0.0.1:{server.getsockname()[1]}"
        )
    assert done.out == "1\n" and "sync" in done.err
    assert "Uploaded 1 of 1" in project.cli("sync", "mlflow.uri=sqlite:///mlflow.db").out
    assert "every run" in project.cli("sync").out
    (run,) = project.mlflow_runs()
    assert (
        run.info.run_id == project.cli("runs", "--json").json[0]["mlflow_run_id"] and len(traces_of(project, run)) == 1
    )


@pytest.mark.slow
def test_eight_commands_at_once_in_an_empty_project_all_reach_mlflow(project):
    (project.root / "conf/config.yaml").unlink()
    processes = [project.start("pipeline=report", "model=demo") for _ in range(8)]
    assert [(process.communicate()[1].count("MLflow:   http"), process.returncode) for process in processes] == [
        (1, 0)
    ] * 8
    assert [run.info.status for run in project.mlflow_runs()] == ["FINISHED"] * 8


def test_the_python_api_gives_typed_results_inside_an_event_loop(project):
    import asyncio

    project.pipeline({"a": {"run": ["echo", "{{ inputs.values }}"]}}, inputs={"values": [1]})

    async def notebook_cell():
        return runner.run(pipeline="p", inputs={"values": ["a, b", "三", 1.5]}, project=project.root)

    record = asyncio.run(notebook_cell())
    assert record.status == "succeeded" and record.tasks["a"].data == ["a, b", "三", 1.5] and record.tokens.total == 0
    with pytest.raises(runner.UserError, match="Did you mean 'report'"):
        runner.run(pipeline="reprot", project=project.root)
