"""What is measured, and the target of each figure."""

import operator
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from benchmarks import growth, rescore
from benchmarks.contenders import CONTENDERS, PEERS, RUNNER, Contender, Runner
from benchmarks.history import add_past_runs
from benchmarks.large import input_folder, long_session, many_tasks
from benchmarks.measure import Invalid, Sample, measure
from benchmarks.model import Model
from benchmarks.optimisations import OPTIMISATIONS, Edit, copy_without

DELAY = 0.5
# Three tasks in a row, of two model calls each.
CALLS_ON_CRITICAL_PATH = 6
BOUNDS = {"at least": operator.ge, "over": operator.gt, "at most": operator.le, "under": operator.lt}


@dataclass(frozen=True)
class Sizes:
    sweeps: tuple[int, ...] = (1, 24, 96)
    # The sweep that is also run with a runtime per run, and with slow model calls.
    middle: int = 24
    slow_delay: float = 5
    scale: tuple[int, int] = (100, 1000)
    past_runs: int = 10_000
    # Each is also run at a tenth of this size.
    megabytes: int = 500
    steps: int = 200
    tasks: int = 1000
    items: int = 2000
    quick: bool = False


QUICK = Sizes(
    sweeps=(1, 3),
    middle=3,
    slow_delay=1,
    scale=(2, 6),
    past_runs=50,
    megabytes=10,
    steps=20,
    tasks=20,
    items=10,
    quick=True,
)


@dataclass
class Bench:
    root: Path
    model: Model
    contenders: list[str]
    sizes: Sizes
    samples: int
    verdicts: list[str] = field(default_factory=list)

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.root))

    def runner(self) -> Runner:
        return Runner(self.folder(), self.model)

    def in_turn(self, trials: dict[str, Callable[[], Sample]], samples: int | None = None) -> dict[str, Sample]:
        """The median of each. They take turns, so that a slow minute hits all alike."""
        rounds = [{name: trial() for name, trial in trials.items()} for _ in range(samples or self.samples)]
        medians = {name: Sample.median([each[name] for each in rounds]) for name in trials}
        for name, sample in medians.items():
            times = sorted(each[name].seconds for each in rounds)
            spread = f"({times[0]:.2f} to {times[-1]:.2f}, n={len(times)})"
            print(f"  {name:<34}{sample.seconds:7.2f} s {spread:<24}{sample.cpu:7.2f} s CPU{sample.gigabytes:6.2f} GB")
        return medians

    def target(self, what: str, figure: float, bound: str, limit: float, unit: str = "x") -> None:
        verdict = "met" if BOUNDS[bound](figure, limit) else "MISSED"
        self.verdicts.append(f"  {verdict:<7}{what}: {figure:.2f}{unit} (target: {bound} {limit:g}{unit})")
        print(self.verdicts[-1])


def sweeps(bench: Bench) -> None:
    """persona sweeps, against the peers"""
    entered: dict[str, Contender] = {name: CONTENDERS[name](bench.folder(), bench.model) for name in bench.contenders}
    for runs in bench.sizes.sweeps:
        print(f" {runs} x 4 tasks; model time alone is {CALLS_ON_CRITICAL_PATH * DELAY:g} s")
        present = [each for name, each in entered.items() if name != "sdk" or runs == bench.sizes.middle]
        timed = bench.in_turn({each.title: partial(each.sweep, runs, DELAY) for each in present})
        if not (ours := timed.get(Runner.title)):
            continue
        for name, bound, limit in (("langgraph", "at least", 2), ("inspect", "over", 1), ("sdk", "at least", 4)):
            if theirs := timed.get(title := CONTENDERS[name].title):
                bench.target(f"{runs} runs, speed against {title}", theirs.seconds / ours.seconds, bound, limit)
                if name == "sdk":
                    share = ours.gigabytes / theirs.gigabytes
                    bench.target(f"{runs} runs, memory against {title}", share, "at most", 0.25)


def slow_model(bench: Bench) -> None:
    """overhead when model calls take as long as real ones"""
    runs, delay = bench.sizes.middle, bench.sizes.slow_delay
    what = f"{runs} runs with {delay:g} s calls"
    seconds = bench.in_turn({what: partial(bench.runner().sweep, runs, delay)})[what].seconds
    bench.target(f"{what}, time against model time", seconds / (CALLS_ON_CRITICAL_PATH * delay), "at most", 1.15)


def scale(bench: Bench) -> None:
    """large sweeps and fan-outs at the default concurrency, once each"""
    few, many = bench.sizes.scale
    for unit, work in (("runs", Runner.queue), ("items", Runner.fan_out)):
        trials = {f"{count} {unit}": partial(work, bench.runner(), count, DELAY) for count in (few, many)}
        small, large = bench.in_turn(trials, samples=1).values()
        growth = (large.seconds / many) / (small.seconds / few)
        bench.target(f"{many} against {few} {unit}, time per task", growth, "at most", 1.2)
        bench.target(f"{many} {unit}, memory", large.gigabytes, "under", 1.5, " GB")


def history(bench: Bench) -> None:
    """one run in a project with a long past"""
    fresh, old, count = bench.runner(), bench.runner(), bench.sizes.past_runs
    add_past_runs(old.folder, count)
    trials = {"1 past run": partial(fresh.sweep, 1, DELAY), f"{count} past runs": partial(old.sweep, 1, DELAY)}
    short, long = bench.in_turn(trials).values()
    # "As fast" leaves a tenth for noise.
    bench.target(f"{count} past runs, time to the first call", long.first_call / short.first_call, "at most", 1.1)
    bench.target(f"{count} past runs, time of the whole run", long.seconds / short.seconds, "at most", 1.1)


def large(bench: Bench) -> None:
    """a large input folder, a long session and a large graph, with no model delay, once each"""
    sizes = bench.sizes
    for unit, size, write in (
        ("MB of input", sizes.megabytes, input_folder),
        ("steps in a session", sizes.steps, long_session),
        ("tasks in a graph", sizes.tasks, many_tasks),
    ):
        trials = {}
        for count in (size // 10, size):
            runner = bench.runner()
            tasks, steps = write(runner, count)
            words = ["pipeline=large", "model=deepseek-chat"]
            trials[f"{count} {unit}"] = partial(runner.timed, [*RUNNER, *words], 0, 1, tasks, steps)
            trials[f"{count} {unit}: plan"] = partial(
                measure, [*RUNNER, "plan", *words], runner.folder, runner.variables
            )
        tenth, _, whole, _ = bench.in_turn(trials, samples=1).values()
        bench.target(f"{size} against {size // 10} {unit}, time", whole.seconds / tenth.seconds, "at most", 10)


def rescoring(bench: Bench) -> None:
    """a rescore of a dataset, against the run that it scores, with no model delay"""
    for form in rescore.SCORES:
        given = bench.runner(), bench.sizes.items, form
        trials = {
            f"{form}: run": partial(rescore.evaluate, *given),
            f"{form}: rescore": partial(rescore.rescore, *given),
        }
        run, again = bench.in_turn(trials).values()
        bench.target(
            f"{bench.sizes.items} items with `{form}`, rescore time", again.seconds / run.seconds, "under", 0.2
        )


def nesting(bench: Bench) -> None:
    """the shipped `digest`, with delays that vary widely, against its slowest document's own chain"""
    runner, chain = bench.runner(), [0.0]

    def digest() -> Sample:
        sample, chain[0] = growth.uneven_chains(runner, bench.sizes.middle, bench.sizes.slow_delay / 2)
        return sample

    seconds = bench.in_turn({"digest": digest})["digest"].seconds
    bench.target(
        f"{bench.sizes.middle} documents, time against a chain of {chain[0]:g} s", seconds / chain[0], "at most", 1.15
    )


def costs(bench: Bench) -> None:
    """CPU time and disk space as the job grows, once each"""
    sizes = bench.sizes
    counts = sizes.tasks // 20, sizes.tasks // 2
    trials = {f"two fan-outs of {n}": partial(growth.two_fan_outs, bench.runner(), n) for n in counts}
    few, many = bench.in_turn(trials, samples=1).values()
    bench.target(f"two fan-outs, {counts[1]} against {counts[0]} items, CPU", many.cpu / few.cpu, "at most", 11)
    trials = {f"{n} read-only items": partial(growth.readers, bench.runner(), n, sizes.items) for n in (1, 64)}
    one, all_items = bench.in_turn(trials, samples=1).values()
    bench.target(f"64 read-only items in {sizes.items} files against one, CPU", all_items.cpu / one.cpu, "at most", 2)
    short, long = (growth.session_bytes(bench.runner(), turns) for turns in (sizes.steps // 10, sizes.steps))
    what = f"a session of {sizes.steps} turns against a tenth, disk ({long / growth.MB:.1f} MB)"
    bench.target(what, long / short, "at most", 12)
    sample, printed, stored = growth.tool_output(bench.runner(), sizes.steps // 10)
    what = f"{printed / growth.MB:.0f} MB of tool output in {sample.gigabytes:.2f} GB of memory, disk"
    bench.target(what, stored / printed, "at most", 3)


def startup(bench: Bench) -> None:
    """commands that call no model, against a bare Hydra app"""
    runner = bench.runner()

    def command(*words: str, exit_code: int = 0) -> Callable[[], Sample]:
        return partial(measure, [*RUNNER, *words], runner.folder, runner.variables, exit_code)

    trials = {
        "bare Hydra app": partial(measure, [sys.executable, str(PEERS / "bare_hydra.py")], bench.folder(), {}),
        "--help": command("--help"),
        "plan": command("plan", "pipeline=diamond"),
        "runs": command("runs"),
        "a config error": command("pipeline=diamond", "model.temprature=1", exit_code=2),
    }
    (_, bare), *ours = bench.in_turn(trials, samples=3 * bench.samples).items()
    for name, sample in ours:
        bench.target(f"{name}, time against a bare Hydra app", sample.seconds / bare.seconds, "under", 2)


def bridge(bench: Bench) -> None:
    """what a warm turn through the HTTP bridge adds"""
    _run_module(bench, "bridge")


def knowledge(bench: Bench) -> None:
    """indexing and searching a knowledge base"""
    _run_module(bench, "knowledge")


def _run_module(bench: Bench, name: str) -> None:
    """It prints its own figures. Those that it judges join our list of targets."""
    command = [sys.executable, "-u", "-m", f"benchmarks.{name}", *(["--quick"] if bench.sizes.quick else [])]
    with subprocess.Popen(command, cwd=Path(__file__).parent.parent, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or ():
            print(f"  {line}", end="")
            if verdict := re.search(r"\b(met|MISSED)\b", line):
                bench.verdicts.append(f"  {verdict[0]:<7}{name}: {' '.join(line.replace(verdict[0], '', 1).split())}")
    if process.returncode:
        raise Invalid(f"benchmarks/{name}.py failed.")


def optimisations(bench: Bench) -> None:
    """what each piece of code that exists only for speed gains"""
    workloads: dict[str, Callable[[Runner], Sample]] = {
        "one run": lambda runner: runner.sweep(1, 0),
        "sweep": lambda runner: runner.sweep(bench.sizes.middle, DELAY),
        "large graph": lambda runner: runner.timed(
            [*RUNNER, "pipeline=large", "model=deepseek-chat"], 0, 1, *many_tasks(runner, bench.sizes.tasks)
        ),
    }

    def trial(workload: str, edits: list[Edit]) -> Callable[[], Sample]:
        runner = bench.runner()
        runner.variables["PYTHONPATH"] = str(copy_without(edits, bench.folder()))
        runner.sweep(1, 0)  # compiles the copy
        return partial(workloads[workload], runner)

    for workload in workloads:
        pieces = {f"without {name}": each for name, each in OPTIMISATIONS[workload].items()}
        times = bench.in_turn({name: trial(workload, each) for name, each in {workload: [], **pieces}.items()})
        for name in pieces:
            print(f"  {name}: {times[name].seconds / times[workload].seconds:.2f}x as long")


SECTIONS = {
    each.__name__.replace("_", "-"): each
    for each in (
        sweeps,
        slow_model,
        scale,
        history,
        large,
        rescoring,
        nesting,
        costs,
        optimisations,
        startup,
        bridge,
        knowledge,
    )
}
