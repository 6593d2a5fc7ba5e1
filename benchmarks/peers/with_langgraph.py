"""LangGraph in one event loop, with MLflow's autolog and an MLflow run for each persona."""

import asyncio
import os
import sys
import time
import uuid
from typing import TypedDict

os.environ["MLFLOW_ASYNC_TRACE_LOGGING_MAX_SPAN_BATCH_SIZE"] = "512"
os.environ["MLFLOW_ASYNC_TRACE_LOGGING_MAX_QUEUE_SIZE"] = "100000"  # a full queue drops traces

import mlflow
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph
from mlflow.entities import Metric, Param
from workload import DIAMOND, persona, prompt, write_file

State = TypedDict("State", dict.fromkeys(["persona", "folder", *DIAMOND], str))


async def write(file_path: str, content: str) -> str:
    """Write a file."""
    return write_file(file_path, content)


def node(name: str):
    async def perform(state: State) -> dict[str, str]:
        asked = prompt(f"{state['folder']}/{name}.md", [state[need] for need in DIAMOND[name]])
        done = await agent.ainvoke({"messages": [("system", state["persona"]), ("user", asked)]})
        return {name: done["messages"][-1].content}

    return perform


async def run(number: int) -> None:
    began, folder = time.time(), f"files/{uuid.uuid4().hex}"
    await graph.ainvoke({"persona": persona(number), "folder": folder})
    await asyncio.to_thread(log, number, folder, time.time() - began)


def log(number: int, folder: str, seconds: float) -> None:
    run_id = client.create_run(experiment.experiment_id).info.run_id
    client.log_batch(run_id, [Metric("seconds", seconds, int(time.time() * 1000), 0)], [Param("persona", str(number))])
    client.log_artifacts(run_id, folder)
    client.set_terminated(run_id)


async def sweep(runs: int) -> None:
    await asyncio.gather(*map(run, range(runs)))


mlflow.set_tracking_uri("sqlite:///mlflow.db")
experiment, client = mlflow.set_experiment("benchmark"), mlflow.MlflowClient()
mlflow.langchain.autolog()
agent = create_agent(ChatOpenAI(model="standin", base_url=f"{sys.argv[1]}/v1", api_key="unused"), [write])
builder = StateGraph(State)
for task, needs in DIAMOND.items():
    builder.add_node(task, node(task)).add_edge(needs or START, task)
graph = builder.compile()
asyncio.run(sweep(int(sys.argv[2])))
mlflow.flush_trace_async_logging(terminate=True)
