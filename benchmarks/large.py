"""Large inputs. Each function writes the pipeline `large`, and returns its tasks and the model calls of each."""

import math
import random

from benchmarks.contenders import Runner, tasks_of
from benchmarks.peers.workload import DIAMOND

FILES_A_MEGABYTE = 10


def input_folder(runner: Runner, megabytes: int) -> tuple[int, int]:
    """The diamond, with a folder of files that all differ in every task's workspace."""
    noise = random.Random(0)
    for number in range(megabytes * FILES_A_MEGABYTE):
        last = f"data/{number // 100}/{number}.bin"
        (runner.folder / last).parent.mkdir(parents=True, exist_ok=True)
        (runner.folder / last).write_bytes(noise.randbytes(1_000_000 // FILES_A_MEGABYTE))
    tasks = {name: {**task, "checks": {"given": {"file": last}}} for name, task in tasks_of(DIAMOND).items()}
    runner.write("pipelines/large.yaml", {"files": {"data": "data"}, "tasks": tasks})
    return len(tasks), 2


def long_session(runner: Runner, steps: int) -> tuple[int, int]:
    task = {"prompt": f"Write draft.md {steps - 1} times.", "outputs": ["draft.md"], "max_steps": steps}
    runner.write("pipelines/large.yaml", {"tasks": {"redraft": task}})
    return 1, steps


def many_tasks(runner: Runner, count: int) -> tuple[int, int]:
    """A square of layers, in which a task needs two of the layer before and so inherits ever more files."""
    width = math.isqrt(count)

    def needs(number: int) -> list[str]:
        layer, place = divmod(number, width)
        return sorted({f"t{(layer - 1) * width + (place + step) % width}" for step in (0, 1)}) if layer else []

    runner.write("pipelines/large.yaml", {"tasks": tasks_of({f"t{number}": needs(number) for number in range(count)})})
    return count, 2
