import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from dataclasses import asdict
from textwrap import indent

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from runner.cli.format import eprint, format_time, format_usage, print_json, print_table, printable, program
from runner.config.compose import TOP_KEYS, Composer
from runner.engine.indexing import report_spending
from runner.errors import UserError
from runner.knowledge.base import Base, Status
from runner.project_dir import ProjectDir
from runner.spec.task import MAX_PASSAGES, PASSAGES
from runner.store.records import Usage

MAX_PROBLEMS_SHOWN = 20


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = (
        "dsh-runner kb sync [NAME ...] [--rebuild]\n"
        "       dsh-runner kb status [NAME ...] [--json]\n"
        "       dsh-runner kb search NAME QUERY [--passages N] [--json]"
    )
    parser.epilog = "With no NAME, all bases are meant, or with project=NAME that project's."
    parser.add_argument("action", choices=["sync", "status", "search"])
    parser.add_argument("--rebuild", action="store_true", help="drop the index, then read and embed everything again")
    parser.add_argument("--passages", type=int, default=PASSAGES, metavar="N", help="how many to show (%(default)s)")
    parser.add_argument("--json", action="store_true", help="print JSON")


def main(project: ProjectDir, options: Namespace) -> int:
    words = [word for word in options.overrides if not _is_override(word)]
    overrides = [word for word in options.overrides if _is_override(word)]
    if options.rebuild and options.action != "sync":
        raise UserError("--rebuild goes with `kb sync`.")
    if options.action == "search":
        # As UTF-8 whatever the locale, which in a container may be ASCII.
        query = " ".join(words[1:]).strip().encode(errors="surrogateescape").decode(errors="replace")
        if not query or not 1 <= options.passages <= MAX_PASSAGES:
            raise UserError(f"write: kb search NAME QUERY, with --passages from 1 to {MAX_PASSAGES}.")
        _search(_open_bases(project, words[:1], overrides, embeds=True)[0], query, options)
        return 0
    bases = _open_bases(project, words, overrides, embeds=options.action == "sync")
    counts = {base.name: _sync(base, rebuild=options.rebuild) for base in bases if options.action == "sync"}
    if options.json:
        print_json([{"name": b.name, **asdict(b.status())} for b in bases])
    elif options.action == "sync":
        for base in bases:
            _report_sync(base, counts[base.name])
    else:
        _report_status(bases, with_files=bool(words))
    return 0


def _is_override(word: str) -> bool:
    """Whether a word sets a known key. A query may hold `=` too."""
    key, equals, _ = word.partition("=")
    return bool(equals or word[:1] == "~") and key.lstrip("+~").partition(".")[0] in {*TOP_KEYS, "experiment"}


def _open_bases(project: ProjectDir, names: list[str], overrides: list[str], *, embeds: bool) -> list[Base]:
    config = Composer(project).compose(overrides)
    if not names and (named := config.settings().project):
        if not (names := list(named.knowledge)):
            raise UserError(f"{config.label('project')} lists no `knowledge`. Name a base, or list one there.")
    elif not names:
        names = config.knowledge_base_names()
    if not names:
        raise UserError("there is no knowledge base. Write `sources: [docs]` in conf/knowledge/NAME.yaml.")
    bases = [Base(project, name, config.knowledge_base(name)) for name in names]
    if embeds and config.tree["model"].get("provider") == "demo":
        for base in bases:
            base.check_free()
    return bases


def _sync(base: Base, *, rebuild: bool = False) -> Counter[str]:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task, latest = bar.add_task(base.name, total=None), ""

        def on_progress(stage: str, done: int, total: int) -> None:
            nonlocal latest
            if stage != latest:
                bar.reset(task, description=printable(f"{base.name}: {stage}"), total=total)
                if bar.disable and total != 1:
                    eprint(f"{base.name}: {stage}" + (f" {total:,}" if total else ""))
            latest = stage
            bar.update(task, completed=done)

        report_spending(base, (spent := Usage()).add)
        try:
            return base.sync(on_progress, rebuild=rebuild)
        finally:
            if spent.calls:
                eprint(f"{base.name}: embedding used {format_usage(spent)}")


def _totals(status: Status) -> dict[str, int]:
    states = Counter(file.state for file in status.files)
    passages = sum(file.passages for file in status.files)
    return {"ready": states["ready"], "skipped": states["skipped"], "failed": states["failed"], "passages": passages}


def _report_sync(base: Base, counts: Counter[str]) -> None:
    status = base.status()
    totals = ", ".join(f"{count:,} {name}" for name, count in _totals(status).items())
    changes = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count) or "nothing changed"
    print(printable(f"{base.name}: {totals} ({changes})"))
    problems = sorted((file for file in status.files if file.reason), key=lambda file: file.state)
    for file in problems[:MAX_PROBLEMS_SHOWN]:
        print(printable(f"  {file.state}: {file.path}: {file.reason}"))
    if len(problems) > MAX_PROBLEMS_SHOWN:
        print(printable(f"  ... and more. See: {program()} kb status {base.name}"))
    if not status.files:
        eprint(f"{base.name}: no file matches {', '.join(base.spec.sources)}. For subfolders too, write docs/**/*.pdf.")


def _report_status(bases: list[Base], *, with_files: bool) -> None:
    rows, files = [], []
    for base in bases:
        status, embedding = base.status(), base.spec.embedding
        search = f"hybrid with {embedding.id}" if embedding else "keyword"
        search += f", {status.unembedded:,} passages not embedded yet" if status.unembedded else ""
        synced = format_time(status.synced) if status.synced else "never"
        rows.append([base.name, *(f"{count:,}" for count in _totals(status).values()), synced, search])
        shown = [file for file in status.files if with_files or file.state == "failed"]
        files += [[file.state, f"{file.passages:,}", file.path, file.reason] for file in shown]
    print_table(["base", "ready", "skipped", "failed", "passages", "synced", "search"], rows)
    if files:
        print()
        print_table(["state", "passages", "file", "reason"], files)


def _search(base: Base, query: str, options: Namespace) -> None:
    _sync(base)
    hits = base.search(query, options.passages)
    if options.json:
        print_json([{"source": hit.source, **asdict(hit)} for hit in hits])
        return
    for rank, hit in enumerate(hits, 1):
        body = "\n".join(filter(None, [hit.heading and f"[{hit.heading}]", hit.text]))
        print(printable(f"{rank}. {hit.source}\n{indent(body, '   ')}\n"))
    if not hits:
        eprint(f"No passage matches. See what the base holds with: {program()} kb status {base.name}")
