import asyncio
from argparse import ArgumentParser, Namespace
from contextlib import suppress

from runner.cli.format import eprint, format_usage, program
from runner.project_dir import ProjectDir
from runner.store.folder import RunFolder
from runner.store.journal import Event


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "Overrides hold for every turn and pipeline. The bridge's own settings are under serve.KEY."
    parser.add_argument("--host", help="127.0.0.1 by default. Off loopback, DSH_BRIDGE_TOKEN must be set")
    parser.add_argument("--port", type=int, help="8790 by default; 0 for any free one")
    parser.add_argument("--workspace", metavar="DIR", help="the folder that the agent writes in (workspace/)")


def main(project: ProjectDir, options: Namespace) -> int:
    from runner.config.overrides import quote
    from runner.server.app import serve
    from runner.server.bridge import Bridge

    flags = [f"serve.{key}={quote(value)}" for key in ("host", "port") if (value := getattr(options, key)) is not None]
    bridge = Bridge(project, [*options.overrides, *flags], options.workspace, [_log_finished])
    asyncio.run(serve(bridge, lambda url: eprint(f"Listening on {url}, with docs at {url}/docs. Ctrl-C stops it.")))
    if failures := bridge.runner.tracker.failures:
        why = next(iter(failures.values()))
        eprint(f"MLflow lacks {len(failures)} run(s) ({why}). Nothing is lost. Upload later with: {program()} sync")
    return 0


def _log_finished(folder: RunFolder, event: Event) -> None:
    if event["type"] == "finished":
        record = folder.state.record
        details = f"{record.status} in {record.seconds:.1f} s, {format_usage(record)}"
        with suppress(OSError):  # the terminal may be gone, and a turn must not fail for that
            eprint(": ".join(filter(None, [f"{record.id} {record.session or record.pipeline}", details, record.error])))
