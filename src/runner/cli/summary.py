"""How a command that ran something ends: the result, where it is, what to do next, and the exit code."""

import sys

from runner.cli import FAILED, INTERRUPTED, WAITING
from runner.cli.format import eprint, format_usage, print_json, printable, program
from runner.cli.verbs.compare import print_comparison
from runner.comparison.records import Comparison
from runner.launch.runner import Runner
from runner.launch.sweep import FIGURES, PAGE
from runner.store.folder import RunFolder
from runner.store.measures import run_scores
from runner.store.records import RunRecord
from runner.tracking.links import run_link, sweep_links
from runner.tracking.ui_port import DEFAULT_PORT, find_port, ports_folder

EXIT_CODES = {"succeeded": 0, "waiting": WAITING, "interrupted": INTERRUPTED}
MAX_FILES_SHOWN = 8
MAX_REASON_CHARS = 400


def report(runner: Runner, *, as_json: bool) -> int:
    assert runner.latest
    top, record = runner.latest, runner.latest.read()
    runs = [record] if record.runs is None else top.records()
    if as_json:
        dumped = [run.model_dump(mode="json") for run in runs]
        print_json(dumped if record.runs else dumped[0])
    elif record.runs:
        print_comparison(Comparison.model_validate_json((top.path / FIGURES).read_bytes()))
    elif record.result:
        print(printable(record.result) if sys.stdout.isatty() else record.result)
    if record.sources and not as_json:
        print(printable("\n".join(["", "Sources:", *(f"- {source}" for source in record.sources)])))
    sys.stdout.flush()
    eprint(f"\n{_headline(record, runs)}")
    _print_source(record, runs[0])
    _print_files(top, record)
    _print_withheld(runs)
    _print_tracking(runner, record, [run for run in runs if run.status != "skipped"])
    _print_next_steps(record, runs)
    return EXIT_CODES.get(record.status, FAILED)


def _headline(record: RunRecord, runs: list[RunRecord]) -> str:
    parts = [f"{record.id} {record.status} in {record.seconds:.1f} s: {format_usage(record)}"]
    parts += [f"judges {format_usage(record.judge)}"] if record.judge.calls else []
    reused = "the stored work took" if _source_of(runs[0]) else "the cache saved"
    parts += [f"{reused} {format_usage(record.reused)}"] if record.reused.calls else []
    parts += [_score_text(record, name) for name in record.scores]
    parts += ["scripted, no model was called"] if record.scripted else []
    already_printed = any(record.error == f"{name}: {task.error}" for name, task in record.tasks.items())
    return "; ".join(parts) + (f"\n{record.error}" if record.error and not already_printed else "")


def _score_text(record: RunRecord, name: str) -> str:
    score, values = record.scores[name], run_scores(record, name).values
    notes = [f"{count:,} of {len(values):,} {kind}" for kind in ("failed", "unscored") if (count := values.count(kind))]
    return f"{name} unscored" if score is None else f"{name} {score:.3g}" + (f" ({', '.join(notes)})" if notes else "")


def _source_of(run: RunRecord) -> str | None:
    """Return the id of the run that this one took its work from, or in a sweep the id of that run's sweep."""
    source: str | None = run.manifest.get("rescore_of") or run.manifest.get("resume_of")
    return source.partition(".")[0] if source and run.sweep else source


def _print_source(record: RunRecord, first: RunRecord) -> None:
    if source := _source_of(first):
        eprint(f"Source:   {source}, which keeps its own results. Use {record.id} from here on.")


def _print_files(top: RunFolder, record: RunRecord) -> None:
    show = top.project.display_path
    if record.runs:
        eprint(f"Report:   {show(top.path / PAGE)}")
        if any(top.child(run).artifacts.exists() for run in record.runs):
            eprint(f"Files:    {show(top.path)}.*/artifacts  (`{program()} runs {top.id}` lists the runs)")
        return
    files = sorted(path for path in top.artifacts.rglob("*") if path.is_file())
    for path in files if len(files) <= MAX_FILES_SHOWN else [top.artifacts]:
        eprint(f"Output:   {show(path)}")
    eprint(f"Run:      {show(top.path)}")
    if top.sessions.exists():
        eprint(f"Sessions: {show(top.sessions)}")


def _print_withheld(runs: list[RunRecord]) -> None:
    files = {name.removeprefix("outputs/"): secret for run in runs for name, secret in run.withheld.items()}
    for name, secret in list(files.items())[:MAX_FILES_SHOWN]:
        eprint(f"warning: the output {name} holds the value of {secret}. It is kept here, and left out of MLflow.")
    if len(files) > MAX_FILES_SHOWN:
        eprint(f"warning: so are {len(files) - MAX_FILES_SHOWN} more, which run.json lists under `withheld`.")


def _print_tracking(runner: Runner, record: RunRecord, runs: list[RunRecord]) -> None:
    if problem := next(filter(None, (runner.tracker.failures.get(each.id) for each in (record, *runs))), None):
        eprint(f"MLflow:   not uploaded ({problem}). Nothing is lost. Upload later with: {program()} sync")
    elif record.mlflow_run_id:
        port = find_port(ports_folder(runner.project, uri := record.mlflow_uri or ""))
        command = f"{program()} ui" + ("" if port.number == DEFAULT_PORT else f" --port {port.number}")
        hint = "" if port.is_running or uri.startswith("http") else f"  (after `{command}`)"
        eprint(f"MLflow:   {run_link(record, port.number)}{hint}")
        for title, link in sweep_links(record, runs, PAGE, port.number).items() if record.runs else ():
            eprint(f"{title + ':':<9} {link}")
    elif record.mlflow_uri:
        eprint(f"MLflow:   it was deleted there. To upload it again: {program()} sync {record.id}")


def _print_next_steps(record: RunRecord, runs: list[RunRecord]) -> None:
    for run in runs:
        for result in (result for result in run.work if result.status == "waiting"):
            eprint(f"\n{result.unit} asks: {result.prompt.rstrip()}")
            eprint(f"Answer with: {program()} approve {run.id} {result.unit} [--reject] [--comment TEXT]")
    results = [result for run in runs for result in run.results]
    reasons = [(name, result.scores[name].reason) for result in results for name in result.unscored]
    if record.status in ("failed", "interrupted"):
        eprint(f"Continue with: {program()} resume {record.id}")
    elif reasons:
        for name, reason in list(dict(reversed(reasons)).items())[:MAX_FILES_SHOWN]:
            eprint(f"Unscored: {name}, because {reason[:MAX_REASON_CHARS]}")
        lacking = sum(bool(result.unscored) for result in results)
        eprint(f"Results that lack a score: {lacking:,}. To score the same work again: {program()} rescore {record.id}")
