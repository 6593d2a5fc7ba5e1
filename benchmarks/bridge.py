"""What the HTTP bridge adds to the model's time, with MLflow on, and whether its memory grows with its sessions."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from statistics import median, quantiles

import psutil

from benchmarks.measure import DROPPED, QUIET_SETTINGS, Invalid
from benchmarks.model import Model
from runner.mock_model.messages import Reply, Request

TARGET_MS = 100
TARGET_KB_A_SESSION = 20
DELAY = 0.5
PAUSE = 11
LOOKS = 12


class Echo(Model):
    """Says how many times it has spoken before, so that a lost turn shows."""

    def _respond(self, request: Request) -> Reply:
        return Reply(f"{len(request.texts_from('assistant'))} " + "word " * 100, delay=self.delay.value)


class Bridge:
    def __init__(self, folder: Path, process: psutil.Process, port: int) -> None:
        self._folder, self._process, self._port = folder, process, port

    def talk(self, session: str, turns: int, pause: float = 0) -> list[float]:
        """The seconds that each turn of a new session takes."""
        times = []
        for turn in range(turns):
            time.sleep(pause)
            with closing(HTTPConnection("127.0.0.1", self._port)) as connection:
                body, began = json.dumps({"message": f"Question {turn}", "sessionId": session}), time.perf_counter()
                connection.request("POST", "/agent/run", body.encode())
                answer = json.load(connection.getresponse())
                times.append(time.perf_counter() - began)
                if not answer.get("reply", "").startswith(f"{turn} "):
                    raise Invalid(f"turn {turn} of {session} gave {answer}")
        return times

    def talk_at_once(self, sessions: list[str], turns: int, clients: int) -> list[float]:
        with ThreadPoolExecutor(clients) as pool:
            return [each for times in pool.map(lambda session: self.talk(session, turns), sessions) for each in times]

    def uploaded(self) -> None:
        """Wait until MLflow has every turn."""
        left, since = None, time.monotonic()
        while count := len(os.listdir(self._folder / "outputs/.store/unsynced")):
            if count != left:
                left, since = count, time.monotonic()
            elif time.monotonic() > since + 180:
                raise Invalid(f"{count} turns did not reach MLflow")
            time.sleep(0.1)

    def parts(self) -> dict[str, psutil.Process]:
        commands = {" ".join(child.cmdline()): child for child in self._process.children()}
        marks = {"runtime": "deepseek-harness", "uploader": "runner.tracking.worker"}
        found = {name: child for name, mark in marks.items() for line, child in commands.items() if mark in line}
        return {"bridge": self._process, **found}

    def cpu(self) -> dict[str, float]:
        return {name: sum(process.cpu_times()[:2]) for name, process in self.parts().items()}

    def megabytes(self) -> dict[str, float]:
        return {name: process.memory_info().rss / 1e6 for name, process in self.parts().items()}


@contextmanager
def serving(model: Model) -> Iterator[Bridge]:
    environment = {name: value for name, value in os.environ.items() if not name.startswith(DROPPED)}
    environment |= QUIET_SETTINGS | {"DEEPSEEK_API_KEY": "benchmark-key", "DEEPSEEK_BASE_URL": model.url}
    with tempfile.TemporaryDirectory(prefix="benchmark-") as folder, tempfile.NamedTemporaryFile() as log:
        command = [sys.executable, "-m", "runner", "serve", "--port", "0"]
        with psutil.Popen(command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stderr=log) as process:
            try:
                while not (ready := re.search(r"Listening on \S+:(\d+)", Path(log.name).read_text())):
                    if process.poll() is not None:
                        raise Invalid(f"the bridge did not start: {Path(log.name).read_text()}")
                    time.sleep(0.05)
                yield Bridge(Path(folder), process, int(ready[1]))
            finally:
                if process.poll() is None:
                    process.terminate()


def added(label: str, times: list[float]) -> float:
    extra = [(each - DELAY) * 1000 for each in times]
    slow = quantiles(extra, n=20, method="inclusive")[-1]
    print(f"  {label:<34}median {median(extra):5.0f} ms, 95th percentile {slow:5.0f} ms (n={len(extra)})")
    return median(extra)


def latency(bridge: Bridge, turns: int, clients: int, pause: float) -> str:
    print(f"Time over the model's {DELAY} s")
    before, times = bridge.cpu(), bridge.talk("long", turns + 1)[1:]
    bridge.uploaded()
    cpu = ", ".join(f"{name} {(now - before[name]) / (turns + 1) * 1000:.0f} ms" for name, now in bridge.cpu().items())
    warm = added("a warm turn", times)
    added("  the last quarter of them", times[-max(2, turns // 4) :])
    print(f"  {'  CPU for each':<34}{cpu}")
    # A person reads and types between turns, by when what the bridge knows of the project's files is out of date.
    warm = max(warm, added(f"a warm turn after {pause:g} s of quiet", bridge.talk("slow", 6, pause)[1:]))
    added("a new session's first turn", bridge.talk_at_once([f"new-{n}" for n in range(max(2, turns // 4))], 1, 1))
    began, times = time.perf_counter(), bridge.talk_at_once([f"crowd-{n}" for n in range(clients)], 10, clients)
    answered = time.perf_counter()
    added(f"{clients} clients at once", times)
    bridge.uploaded()
    rate, lag = len(times) / (answered - began), time.perf_counter() - answered
    print(f"  {'':<34}{rate:.1f} turns a second; MLflow had them all {lag:.0f} s after the last")
    return verdict(f"a warm turn adds {warm:.0f} ms", warm, TARGET_MS)


def memory(bridge: Bridge, sessions: int) -> str:
    print("Resident memory in MB, after so many more sessions")
    step, totals = sessions // LOOKS, []
    for done in range(step, LOOKS * step + 1, step):
        bridge.talk_at_once([f"passing-{n}" for n in range(done - step, done)], 1, 4)
        bridge.uploaded()
        totals.append(sum((parts := bridge.megabytes()).values()))
        print(f"  {done:>6}  " + ", ".join(f"{name} {size:.0f}" for name, size in parts.items()))
    # The runtime may keep garbage for over 1,000 sessions, so only the peaks of long halves compare.
    growth = (max(totals[LOOKS // 2 :]) - max(totals[: LOOKS // 2])) * 1000 / (LOOKS // 2 * step)
    return verdict(f"peak memory grows by {growth:.1f} kB a session", growth, TARGET_KB_A_SESSION)


def verdict(what: str, figure: float, target: float) -> str:
    return f"  {'met   ' if figure < target else 'MISSED'} {what} (target: under {target})"


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bridge", description=__doc__)
    parser.add_argument("--turns", type=int, default=100, help="how long the timed conversation is")
    parser.add_argument("--clients", type=int, default=50, help="how many talk at once, for ten turns each")
    parser.add_argument("--sessions", type=int, default=3000, help="how many pass through while memory is watched")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that the benchmark works")
    options = parser.parse_args(arguments)
    turns, clients, sessions = (3, 2, LOOKS) if options.quick else (options.turns, options.clients, options.sessions)
    if turns < 2 or clients < 1 or sessions < LOOKS:
        parser.error(f"it needs at least 2 turns, 1 client and {LOOKS} sessions.")
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    try:
        with Echo() as model, serving(model) as bridge:
            bridge.talk("warm-up", 3)
            bridge.uploaded()
            model.reset(DELAY)
            verdicts = [latency(bridge, turns, clients, 0 if options.quick else PAUSE)]
            model.reset(0)
            verdicts.append(memory(bridge, sessions))
    except Invalid as error:
        print(f"INVALID: {error}")
        return 1
    print("Targets" + (", at sizes too small to judge them" if options.quick else ""), *verdicts, sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
