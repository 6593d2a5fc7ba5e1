"""A real MLflow server: runs that are sent to it, and the links that a sweep prints, opened in a browser."""

import re
import shutil
import socket
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright
from support import UserProject, submit, wait_for

pytestmark = pytest.mark.slow

PERSONAS = ["analyst", "critic", "executive"]
TIMEOUT_MS = 120_000
WIDE, LAPTOP = {"width": 2400, "height": 1400}, {"width": 1440, "height": 800}
# A token in costs $0.001, and one out $0.004.
PRICE = "model.price={input:1000,output:4000}"
# The browser can reach no other host, whatever it or the page asks for.
OFFLINE = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def links_in(done):
    return dict(re.findall(r"(?m)^(\w+): +(http\S+)", done.err))


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A project whose UI is running, on a port of its own."""
    project = UserProject(tmp_path_factory.mktemp("ui"))
    task = {"for_each": list(range(11, 19)), "prompt": "{{ item }}", "scores": {"sharp": {"contains": "critic"}}}
    project.pipeline({"ask": task}, {"ask": [{"text": "{{ persona }} on {{ item }}"}]})
    project.cli("pipeline=p", "model=demo", "persona=judge")  # not of the sweep, so no link may show it
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = project.start("ui", "--port", port, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        wait_for(lambda: is_listening(port), 240)
        yield project
    finally:
        server.terminate()
        server.wait()


@pytest.fixture(scope="module")
def links(served):
    return links_in(served.cli("-m", "pipeline=p", "model=demo", f"persona={','.join(PERSONAS)}"))


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert chromium, "These tests need Chromium. On Debian: apt-get install chromium"
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[OFFLINE, "--no-proxy-server"])


@pytest.fixture
def open_page(browser):
    pages = []

    def go(url, size=WIDE):
        pages.append(page := browser.new_page(viewport=size))
        page.set_default_timeout(TIMEOUT_MS)
        page.add_locator_handler(page.get_by_role("button", name="Got it"), lambda tip: tip.click())
        page.goto(url)
        return page

    yield go
    for page in pages:
        page.close()


@pytest.fixture
def visit(open_page, links):
    return lambda title, size=WIDE: open_page(links[title], size)


def shows(page, *texts):
    for text in texts:
        expect(page.get_by_text(text).filter(visible=True).first).to_be_visible()


def run_pipeline(project, name, tasks, script, *args, code=0, **keys):
    """Run a pipeline that has an experiment to itself."""
    project.write(f"pipelines/{name}.yaml", {**keys, "tasks": tasks})
    project.write(f"conf/demo/{name}.yaml", script)
    return project.cli(f"pipeline={name}", "model=demo", *args, code=code)


def experiment_of(done):
    return links_in(done)["MLflow"].partition("/runs/")[0]


def test_the_parent_run_states_the_verdict(visit):
    shows(visit("MLflow"), "critic is better on sharp (+1)")


def test_the_verdict_is_in_sight_on_a_laptop_however_the_sweep_is_reached(visit, open_page, links):
    verdict = "p sweep: critic is better than analyst"
    expect(visit("MLflow", LAPTOP).get_by_role("heading", name=verdict)).to_be_in_viewport(ratio=1)
    page = open_page(links["MLflow"].partition("/runs/")[0], LAPTOP)
    page.get_by_role("link", name="Evaluation runs").click()
    page.get_by_text("p sweep").click()
    shows(page, "Run Details")
    expect(page.get_by_text(verdict).last).to_be_in_viewport(ratio=1)


def test_the_comparison_page_opens_inside_mlflow(visit):
    frame = visit("Verdict").frame_locator("iframe")
    shows(frame, "critic is better on sharp (+1)", "persona.prompt", "executive on 11")
    expect(frame.locator("svg").first.locator("circle")).to_have_count(3)


def test_the_charts_have_the_sweeps_runs(visit):
    page = visit("Charts")
    shows(page, "3 matching runs", "score/sharp")
    expect(page.locator(".ag-cell").get_by_role("link")).to_have_text([f"persona={each}" for each in PERSONAS])


def test_the_results_stand_side_by_side(visit):
    shows(visit("Results"), "ask/11", *(f"{persona} on 11" for persona in PERSONAS))


def test_traces_pair_across_runs(visit):
    page = visit("Traces")
    shows(page, "8 of 8")
    expect(page.get_by_role("row").filter(has_text="critic on 11")).to_contain_text("analyst on 11")


def test_params_and_metrics_are_compared(visit):
    page = visit("Compare")
    shows(page, "Comparing 3 Runs", "score/sharp")
    expect(page.get_by_role("row").filter(has_text=re.compile("^persona"))).to_contain_text("".join(PERSONAS))


def bars(page):
    """The bars of the first chart."""
    return page.locator(".js-plotly-plot").first.locator(".barlayer .point")


def columns_in_results(page, expected):
    """Scroll through the table, which draws only the columns in view, until it has shown these replies."""
    seen = set()

    def scroll():
        seen.update(page.get_by_text(re.compile("^reply of ")).all_inner_texts())
        page.mouse.wheel(300, 0)
        page.wait_for_timeout(100)
        return seen >= expected

    page.get_by_text("reply of ").first.hover()
    wait_for(scroll)
    return seen


@pytest.mark.parametrize(("arms", "repeats"), [(3, 5), (12, 1), (12, 9)])
def test_charts_and_results_have_every_arm_of_a_large_sweep(served, open_page, arms, repeats):
    tasks = {"a": {"run": ["echo", "reply of {{ inputs.n }}"]}}
    sweep = ["-m", f"inputs.n=range({arms})", f"repeats={repeats}"]
    links = links_in(run_pipeline(served, f"large{arms}x{repeats}", tasks, {}, *sweep, inputs={"n": 0}))
    expect(bars(open_page(links["Charts"]))).to_have_count(arms)
    for title, first in (("Results", 0), ("Results2", 10))[: 1 + (arms > 10)]:
        replies = {f"reply of {n}" for n in range(first, min(arms, first + 10))}
        assert columns_in_results(open_page(links[title]), replies) == replies


def test_the_dashboard_has_what_was_billed_by_model(served, open_page):
    tasks = {"a": {"prompt": "{{ inputs.n }}"}, "shared": {"prompt": "go", "scores": {"clear": {"judge": "Clear?"}}}}
    script = {
        "a": [{"text": "ok", "usage": {"input": 1000, "cache_read": 1000, "output": 250}}],
        "shared": [{"text": "ok", "usage": {"input": 1000, "output": 250}}],
        "shared.judge": [{**submit(reason="Yes.", passed=True, score=1), "usage": {"input": 1000, "output": 250}}],
    }
    done = run_pipeline(served, "billed", tasks, script, "-m", PRICE, "inputs.n=1,2", inputs={"n": 0})
    assert "5,750 tokens, $8.00; judges 1,250 tokens, $2.00; the cache saved" in done.err
    page = open_page(f"{experiment_of(done)}/dashboard/usage")
    shows(page, "$10.00", "7.00K", "6.00K input, 1.00K output, 2.00K cache read", "demo80%", "demo (judge)20%")


def test_a_sessions_turns_form_a_conversation(served, open_page):
    questions = ["Where is Lyon?", "那么里尔呢？"]
    turns = [served.cli("ask", "model=demo", "--session-id", "travel", question) for question in questions]
    page = open_page(f"{experiment_of(turns[0])}/chat-sessions")
    page.get_by_text("View Sessions in Traces tab").click()
    page.get_by_text("travel").first.click()
    conversation = ".*".join(re.escape(text) for each in questions for text in (each, turns[0].out.strip()))
    shows(page, "2 turns")
    expect(page.get_by_role("dialog")).to_contain_text(re.compile(conversation, re.S))


@pytest.mark.parametrize("artifact", ["transcripts/a/1.md", "team/job/board.md", "team/job/timeline.md"])
def test_long_lines_wrap_and_a_models_markup_stays_text(served, open_page, artifact):
    markup = "<b>bold</b> **strong** ![image](x.png) `code` ``` [link](y)"
    text = f"{markup} {'many words ' * 80}{'x' * 300} END"
    if artifact.startswith("team"):
        served.write("conf/team/pair.yaml", {"leader": "boss", "members": {"boss": {}, "ann": {}}})
        assign = {"tool": "team_create_task", "args": {"title": "Work", "description": "Do it", "owner": "ann"}}
        finish = {"tool": "team_update_task", "args": {"task_id": "t1", "status": "completed", "result": text}}
        tasks = {"job": {"team": "pair", "goal": "go"}}
        script = {"job.boss": [assign, {"text": "ok"}], "job.ann": [finish, {"text": "ok"}]}
    else:
        tasks, script = {"a": {"prompt": "go"}}, {"a": [{"text": text}]}
    link = links_in(run_pipeline(served, "long", tasks, script))["MLflow"]
    line = open_page(f"{link}/artifacts/{artifact}", LAPTOP).get_by_text(markup).first
    expect(line).to_contain_text(text)
    box = line.bounding_box()
    assert box["x"] + box["width"] < LAPTOP["width"] and box["height"] > 100


def test_after_a_resume_the_ui_has_only_the_params_and_traces_of_todays_results(served, open_page):
    def tasks(items, command):
        return {"a": {"for_each": items, "prompt": "{{ item }}"}, "b": {"run": [command], "needs": ["a"]}}

    script = {"a": [{"text": "{{ persona }} on {{ item }}"}]}
    run_pipeline(served, "resumed", tasks(["x", "y"], "false"), script, "persona=analyst", code=1)
    served.write("pipelines/resumed.yaml", {"tasks": tasks(["y", "z"], "true")})
    done = served.cli("resume", "last", "persona=critic")
    expect(open_page(links_in(done)["MLflow"]).get_by_role("row", name="persona")).to_have_text("personacritic")
    shows(open_page(f"{experiment_of(done)}/runs?workflowType=machine_learning"), "1 matching run")
    page = open_page(f"{experiment_of(done)}/traces")
    shows(page, "3 of 3", "critic on y", "critic on z")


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
