"""Work whose cost must grow no faster than the job."""

import json
import os
import random
from pathlib import Path

from benchmarks.contenders import RUNNER, Runner
from benchmarks.measure import Invalid, Sample, measure

MB = 1e6
STAGES = ("extract", "write/draft", "write/review")


def _run(runner: Runner, pipeline: dict[str, object], *words: str, script: object = None) -> Sample:
    runner.write("pipelines/growth.yaml", pipeline)
    runner.write("conf/demo/growth.yaml", script or {})
    runner.model.reset(0)
    return measure([*RUNNER, "pipeline=growth", *words], runner.folder, runner.variables)


def disk_bytes(folder: Path) -> int:
    """Count what a folder takes on disk. A file with several names counts once."""
    found = (os.lstat(f"{place}/{name}") for place, _, names in os.walk(folder) for name in names)
    return sum({status.st_ino: status.st_blocks * 512 for status in found}.values())


def two_fan_outs(runner: Runner, items: int) -> Sample:
    """Each item of the second starts with a file from every item of the first."""
    first = {"for_each": list(range(items)), "prompt": "Item {{ item }}. Write first.md"}
    second = {"for_each": "tasks.first.results", "prompt": "Item {{ item.key }}. Write second.md"}
    return _run(runner, {"tasks": {"first": first, "second": second}})


def readers(runner: Runner, items: int, files: int) -> Sample:
    """Read-only items in a folder of this many files, of 25 kB each."""
    for number in range(files):
        if not (path := runner.folder / f"corpus/{number % 20}/{number}.txt").exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(os.urandom(12_500).hex())
    task = {"for_each": list(range(items)), "sandbox": "read-only", "prompt": "Item {{ item }}. Write it.md 0 times."}
    return _run(runner, {"files": {"corpus": "corpus"}, "tasks": {"read": task}})


def session_bytes(runner: Runner, turns: int) -> int:
    """Return what a persistent session of this many turns adds to the disk."""
    before = disk_bytes(runner.folder)
    for turn in range(turns):
        words = ["ask", f"Turn {turn}. {os.urandom(1000).hex()}", "--session-id", "long", "model=demo"]
        measure([*RUNNER, *words], runner.folder, runner.variables)
    return disk_bytes(runner.folder) - before


def tool_output(runner: Runner, steps: int) -> tuple[Sample, int, int]:
    """Return the sample, the bytes that tools have answered, and what the run has added to the disk."""
    before = disk_bytes(runner.folder)
    step = {"tool": "bash", "args": {"description": "Print", "command": "head -c 18000 /dev/urandom | base64"}}
    pipeline = {"tasks": {"talk": {"for_each": list(range(5 * steps)), "prompt": "Item {{ item }}"}}}
    sample = _run(runner, pipeline, "model=demo", script={"talk": [*[step] * steps, {"text": "Done."}]})
    logs = (line for log in runner.folder.glob("sessions/*/talk/*/*.jsonl") for line in log.read_bytes().splitlines())
    results = (entry["data"]["message"] for entry in map(json.loads, logs) if entry["type"] == "tool/result")
    size = sum(len(block["text"]) for message in results for block in message["content"])
    return sample, size, disk_bytes(runner.folder) - before


def uneven_chains(runner: Runner, documents: int, scale: float) -> tuple[Sample, float]:
    """Run `digest` with delays that vary widely. Also returns the slowest document's own chain, with the summary."""
    chance, script, chains = random.Random(0), dict[str, list[dict[str, object]]](), []
    for number in range(documents):
        (runner.folder / f"document-{number}.md").write_text(f"Document {number}.")
        delays = dict(zip(STAGES, chance.sample([0.1 * scale, 0.5 * scale, 4 * scale], 3), strict=True))
        rounds, mine = 1 + number % 2, f"'Document {number}.' in messages[0]"
        chains.append(delays["extract"] + rounds * (delays["write/draft"] + delays["write/review"]))
        for stage, delay in delays.items():
            steps: list[dict[str, object]] = [{"when": mine, "delay": delay, "text": f"Document {number}."}]
            if stage == "write/review":
                verdict = {"approved": f"{{{{ {rounds} == 1 or inputs.last is not none }}}}", "comment": "Again."}
                steps = [{"when": mine, "delay": delay, "tool": "submit_result", "args": verdict}]
            script.setdefault(stage, []).extend(steps)
    runner.write("conf/demo/brief.yaml", script)
    words = ["pipeline=digest", "model=demo", "inputs.documents=document-*.md"]
    sample = measure([*RUNNER, *words], runner.folder, runner.variables)
    record = json.loads(max(runner.folder.glob("outputs/*/*/run.json")).read_bytes())
    if (made := record["tasks"]["brief"]["calls"]) != (owed := sum(3 + 2 * (n % 2) for n in range(documents))):
        raise Invalid(f"digest owed {owed} model calls, and made {made}.")
    return sample, max(chains)
