"""A real MLflow server: runs that are sent to it, and the links that a sweep prints, opened in a browser."""

import re
import shutil
import socket
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright
from support import UserProject, wait_for

pytestmark = pytest.mark.slow

PERSONAS = ["analyst", "critic", "executive"]
TIMEOUT_MS = 120_000
# The browser can reach no other host, whatever it or the page asks for.
OFFLINE = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def links(tmp_path_factory):
    project = UserProject(tmp_path_factory.mktemp("ui"))
    task = {"for_each": list(range(11, 19)), "prompt": "{{ item }}", "scores": {"sharp": {"contains": "critic"}}}
    project.pipeline({"ask": task}, {"ask": [{"text": "{{ persona }} on {{ item }}"}]})
    project.cli("pipeline=p", "model=demo", "persona=judge")  # not of the sweep, so no link may show it
    done = project.cli("-m", "pipeline=p", "model=demo", f"persona={','.join(PERSONAS)}")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = project.start("ui", "--port", port, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        wait_for(lambda: is_listening(port), 240)
        yield dict(re.findall(r"(?m)^(\w+): +(http\S+)", done.err.replace(":5000/", f":{port}/")))
    finally:
        server.terminate()
        server.wait()


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert chromium, "These tests need Chromium. On Debian: apt-get install chromium"
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[OFFLINE, "--no-proxy-server"])


@pytest.fixture
def visit(browser, links):
    page = browser.new_page(viewport={"width": 2400, "height": 1400})

    def go(title):
        page.goto(links[title], timeout=TIMEOUT_MS)
        return page

    yield go
    page.close()


def shows(page, *texts):
    for text in texts:
        expect(page.get_by_text(text).filter(visible=True).first).to_be_visible()


def test_the_parent_run_states_the_verdict(visit):
    shows(visit("MLflow"), "critic is better on sharp (+1)")


def test_the_comparison_page_opens_inside_mlflow(visit):
    frame = visit("Verdict").frame_locator("iframe")
    shows(frame, "critic is better on sharp (+1)", "persona.prompt", "executive on 11")
    expect(frame.locator("svg").first.locator("circle")).to_have_count(3)


def test_the_charts_have_the_sweeps_runs(visit):
    page = visit("Charts")
    shows(page, "3 matching runs", "score/sharp")
    expect(page.locator(".ag-cell").get_by_role("link")).to_have_text(PERSONAS)


def test_the_results_stand_side_by_side(visit):
    shows(visit("Results"), "ask/11", *(f"{persona} on 11" for persona in PERSONAS))


def test_traces_pair_across_runs(visit):
    page = visit("Traces")
    shows(page, "8 of 8")
    expect(page.get_by_role("row").filter(has_text="critic on 11")).to_contain_text("analyst on 11")


def test_params_and_metrics_are_compared(visit):
    page = visit("Compare")
    shows(page, "Comparing 3 Runs", "score/sharp")
    expect(page.get_by_role("row").filter(has_text="persona").first).to_contain_text("".join(PERSONAS))


def test_a_run_reaches_a_server_with_its_files_and_traces(project, tmp_path):
    from mlflow import MlflowClient

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = [f"--port={port}", "--workers=1", "--backend-store-uri=sqlite:///server.db"]
    variables = project.environment({"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})
    server = subprocess.Popen([sys.executable, "-m", "mlflow", "server", *options], cwd=tmp_path, env=variables)
    try:
        wait_for(lambda: is_listening(port), 240)
        client = MlflowClient(uri := f"http://127.0.0.1:{port}")
        client.search_experiments()
        project.cli("pipeline=explain", "model=demo", "mlflow.enabled=true", f"mlflow.uri={uri}")
        project.cli("sync")  # on a busy machine the run does not wait for the server
        (record,) = project.cli("runs", "--json").json
        run = client.get_run(record["mlflow_run_id"])
        assert (run.info.status, run.data.metrics["score/clarity"]) == ("FINISHED", 0.9)
        assert "outputs/write" in [each.path for each in client.list_artifacts(run.info.run_id, "outputs")]
        traces = client.search_traces(locations=[run.info.experiment_id])
        assert {trace.info.tags["mlflow.traceName"]: len(trace.info.assessments) for trace in traces} == {
            "write": 3,
            "title": 0,
        }
        assert all(len(trace.data.spans) > 1 for trace in traces) and not (project.root / "mlflow.db").exists()
    finally:
        server.terminate()
        server.wait()
