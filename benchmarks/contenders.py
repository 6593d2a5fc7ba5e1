"""Who is timed, how each is started, and what each must leave behind."""

import filecmp
import json
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from benchmarks.measure import Invalid, Sample, measure
from benchmarks.model import Model
from benchmarks.peers.workload import DIAMOND, persona, prompt
from runner.harness.plugin_rows import OPTIONAL_ROWS, PRIVACY_ROWS

PEERS = Path(__file__).with_name("peers")
RUNNER = [sys.executable, "-m", "runner"]


class Contender:
    """One folder, whose stores an untimed first run has created."""

    title: str

    def __init__(self, folder: Path, model: Model) -> None:
        self.folder, self.model = folder, model
        self.variables = {"DEEPSEEK_BASE_URL": model.url, "DEEPSEEK_API_KEY": "sk-benchmark-only"}
        self.prepare()
        self.sweep(1, delay=0)

    def prepare(self) -> None:
        """Write what the commands read."""

    def command(self, runs: int) -> list[str]:
        raise NotImplementedError

    def left(self) -> dict[str, int]:
        """Counts of all that its runs have written so far."""
        return {"files": self.count("files/*/*.md")}

    def owed(self, runs: int, tasks: int) -> dict[str, int]:
        return {"files": tasks}

    def sweep(self, runs: int, delay: float) -> Sample:
        return self.timed(self.command(runs), delay, runs, runs * len(DIAMOND))

    def timed(self, command: list[str], delay: float, runs: int, tasks: int, steps: int = 2) -> Sample:
        """Raises Invalid unless the command made `steps` model calls for each task, and left all that it owes."""
        before = self.left()
        self.model.reset(delay)
        began = time.time()
        sample = measure(command, self.folder, self.variables)
        done = {"model calls": self.model.calls.value} | {k: count - before[k] for k, count in self.left().items()}
        if done != (owed := {"model calls": steps * tasks, **self.owed(runs, tasks)}):
            raise Invalid(f"{self.title} owed {owed}, and did {done}.")
        return replace(sample, first_call=self.model.first_call.value - began)

    def count(self, pattern: str) -> int:
        return sum(path.stat().st_size > 0 for path in self.folder.glob(pattern))

    def in_mlflow(self) -> dict[str, int]:
        queries = {"MLflow runs": "runs where status = 'FINISHED'", "traces": "trace_info where status = 'OK'"}
        if not (database := self.folder / "mlflow.db").exists():
            return dict.fromkeys(queries, 0)
        with closing(sqlite3.connect(database)) as store:
            return {name: store.execute(f"select count(*) from {rows}").fetchone()[0] for name, rows in queries.items()}

    def write(self, name: str, content: object) -> None:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(json.dumps(content))


class Runner(Contender):
    title = "dsh-runner"

    def prepare(self) -> None:
        self.write("pipelines/diamond.yaml", {"tasks": tasks_of(DIAMOND)})

    def command(self, runs: int) -> list[str]:
        """All runs at once, as the peers have them."""
        return [*self.personas(runs), f"concurrency={2 * runs}"]

    def personas(self, runs: int) -> list[str]:
        for number in range(runs):
            self.write(f"conf/persona/p{number}.yaml", {"prompt": persona(number)})
        swept = ",".join(f"p{number}" for number in range(runs))
        return [*RUNNER, *(["-m"] if runs > 1 else []), "pipeline=diamond", "model=deepseek-chat", f"persona={swept}"]

    def queue(self, runs: int, delay: float) -> Sample:
        """A sweep at the default concurrency."""
        return self.timed(self.personas(runs), delay, runs, runs * len(DIAMOND))

    def fan_out(self, items: int, delay: float) -> Sample:
        task = {**_task("item.md", ["Item {{ item }}"]), "for_each": list(range(items))}
        self.write("pipelines/fan.yaml", {"tasks": {"each": task}})
        return self.timed([*RUNNER, "pipeline=fan", "model=deepseek-chat"], delay, 1, items)

    def left(self) -> dict[str, int]:
        files, logs = self.count("outputs/*/*/artifacts/**/*.md"), self.count("sessions/**/*.jsonl")
        return {"files": files, "session logs": logs, **self.in_mlflow()}

    def owed(self, runs: int, tasks: int) -> dict[str, int]:
        return {"files": tasks, "session logs": tasks, "MLflow runs": runs + (runs > 1), "traces": tasks}


def tasks_of(graph: dict[str, list[str]]) -> dict[str, dict[str, object]]:
    """Each task writes a file of its own, and is told the answers of those that it needs."""
    return {
        name: _task(f"{name}.md", [f"{{{{ tasks.{need}.text }}}}" for need in needs]) for name, needs in graph.items()
    }


def _task(file: str, answers: list[str]) -> dict[str, object]:
    return {"prompt": prompt(file, answers), "outputs": [file]}


class LangGraph(Contender):
    title = "LangGraph + MLflow"

    def command(self, runs: int) -> list[str]:
        return [peers_python(), str(PEERS / "with_langgraph.py"), self.model.url, str(runs)]

    def left(self) -> dict[str, int]:
        return super().left() | self.in_mlflow()

    def owed(self, runs: int, tasks: int) -> dict[str, int]:
        return {"files": tasks, "MLflow runs": runs, "traces": runs}


class Inspect(Contender):
    title = "Inspect AI"

    def command(self, runs: int) -> list[str]:
        return [peers_python(), str(PEERS / "with_inspect.py"), self.model.url, str(runs)]

    def left(self) -> dict[str, int]:
        return super().left() | {"logs": self.count("logs/*.eval")}

    def owed(self, runs: int, tasks: int) -> dict[str, int]:
        return {"files": tasks, "logs": 1}


class Sdk(Contender):
    title = "SDK, a runtime per run"
    # Of the rows that dsh-runner turns off, the SDK's own server and session log need these.
    NEEDED = ("session-persistence-jsonl", "session-checkpoint-policy", "agent-default-model", "credentials")

    def prepare(self) -> None:
        self.write(
            "patch.json",
            [{"id": row, "disabled": True} for row in PRIVACY_ROWS + OPTIONAL_ROWS if row not in self.NEEDED],
        )

    def command(self, runs: int) -> list[str]:
        return [sys.executable, str(PEERS / "with_sdk.py"), self.model.url, str(runs)]

    def left(self) -> dict[str, int]:
        return super().left() | {"session logs": self.count("home/**/session.*.jsonl*")}

    def owed(self, runs: int, tasks: int) -> dict[str, int]:
        return {"files": tasks, "session logs": tasks}


CONTENDERS: dict[str, type[Contender]] = {"dsh-runner": Runner, "langgraph": LangGraph, "inspect": Inspect, "sdk": Sdk}


def peers_python() -> str:
    """The peers have an environment of their own, made on first use."""
    home, pins = PEERS / ".venv", PEERS / "requirements.txt"
    python, installed = str(home / "bin/python"), home / pins.name
    if not installed.exists() or not filecmp.cmp(pins, installed, shallow=False):
        print(f"Installing the peers in {home}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--requirement", pins], check=True)
        shutil.copy(pins, installed)
    return python
