"""What we send, against llama.cpp and a small model that calls tools. Run with `make test-real`.

The model is weak, so a run may fail by its fault. Nothing else may go wrong.
"""

import json
from collections import Counter

import pytest
from support import Done

pytestmark = pytest.mark.real

QUESTIONS = [
    {"id": "capital", "question": "What is the capital of France?", "answer": "Paris"},
    {"id": "sum", "question": "What is 2 plus 3?", "answer": "5"},
]


def local_model(llama, *places):
    # On a CPU, a long prompt is minutes of silence.
    settings = {"id": "granite", "base_url": llama.url, "temperature": 0, "max_tokens": 700, "idle_timeout": 1800}
    return [f"{place}.{key}={value}" for place in places for key, value in settings.items()]


def steps(count, *tasks):
    return [f"pipeline.tasks.{task}.max_steps={count}" for task in tasks]


def run(project, llama, *args):
    """Run a command on the real model, check what holds for every run, and return run.json and the requests."""
    llama.clear_cache()
    earlier = len(llama.exchanges)
    process = project.start(*args, "model=local", *local_model(llama, "model"), "--json")
    try:
        out, err = process.communicate(timeout=3600)
    finally:
        process.kill()
    exchanges = llama.exchanges[earlier:]

    assert "Traceback (most recent call last)" not in err, err
    # run.json blames the agent for a request that is refused for its content, so only the proxy can tell.
    assert [exchange.error for exchange in exchanges if exchange.error] == []
    assert exchanges, err

    record = Done(process.returncode, out, err).json
    results = [result for task in record["tasks"].values() for result in task["results"]]
    verdicts = [verdict for result in results for kind in ("checks", "scores") for verdict in result[kind].values()]
    failures = {part["failure"] for part in [*record["tasks"].values(), *results, *verdicts]} - {None}
    assert failures <= {"agent"}, err
    assert process.returncode == 0 or failures, err

    counted = Counter(record["tokens"]) + Counter(record["judge"]["tokens"])
    assert counted == sum((exchange.tokens for exchange in exchanges), Counter())
    return record, exchanges


def evaluate(project, llama):
    project.write("questions.jsonl", "".join(json.dumps(question) + "\n" for question in QUESTIONS))
    args = ["pipeline=evaluate", "inputs.dataset=questions.jsonl", "concurrency=1", *steps(3, "answer")]
    return run(project, llama, *args)


def conversation(exchanges):
    """Each request's body and its reply. The server draws its ids for tool calls at random, so they are numbered."""
    texts = [text for exchange in exchanges for text in (exchange.body.decode(), json.dumps(exchange.reply))]
    for number, call in enumerate(call for exchange in exchanges for call in exchange.reply["tool_calls"]):
        texts = [text.replace(call["id"], f"call-{number}") for text in texts]
    return texts


def test_ask(project, llama):
    project.write("workspace/word.txt", "marmalade\n")
    question = "Use the read tool on word.txt, and tell me the word in it."
    _, exchanges = run(project, llama, "ask", question, "plugins=files", *steps(3, "ask"))
    assert "tool" in [message["role"] for message in exchanges[-1].request["messages"]], "no tool was called"


def test_evaluate(project, llama):
    evaluate(project, llama)


def test_evaluate_repeats_exactly(project, llama):
    (_, first), (_, second) = evaluate(project, llama), evaluate(project, llama)
    assert conversation(first) == conversation(second)


def test_report(project, llama):
    project.write("results.csv", "model,accuracy\nsmall,0.61\nsmall,0.64\nlarge,0.82\nlarge,0.79\n")
    judge = ["agents.judge.model=local", *local_model(llama, "models.local")]
    run(project, llama, "pipeline=report", "inputs.data=results.csv", *judge, *steps(3, "findings", "risks", "write"))


def test_judges(project, llama):
    scores = {"polite": {"judge": "Is the greeting polite?"}}
    project.pipeline({"greet": {"prompt": "Greet a guest in one line.", "plugins": "none", "scores": scores}})
    judge = ["agents.judge.model=local", *local_model(llama, "models.local")]
    assert run(project, llama, "pipeline=p", *judge)[0]["judge"]["calls"]


def test_the_server_tells_its_window(project, llama):
    shown = project.start("doctor", "--live", "pipeline=evaluate", "model=local", *local_model(llama, "model"))
    assert "window 16,384" in shown.communicate(timeout=3600)[0]


def test_team(project, llama):
    members = {
        "lead": {"plugins": "none", "role": "Gives the work to the writer."},
        "writer": {"plugins": "none", "role": "Writes the text."},
    }
    limits = {"turns": 6, "max_steps": 6, "turn_timeout": "30m"}
    project.write("conf/team/pair.yaml", {"leader": "lead", "members": members, "limits": limits})
    project.pipeline({"greet": {"team": "pair", "goal": "Have the writer write a greeting of one line."}})
    run(project, llama, "pipeline=p")


def test_daily(project, llama):
    # A live summary leaves out scripted runs, so the day's one entry comes from the model too.
    note = "I booked the hall today, and tomorrow I must send the invitations. Reply with OK."
    run(project, llama, "ask", note, "plugins=none")
    run(project, llama, "pipeline=daily", *steps(3, "summarise"))
