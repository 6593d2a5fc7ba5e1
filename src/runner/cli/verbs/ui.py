import secrets
from argparse import ArgumentParser, Namespace

from runner.cli.format import say
from runner.cli.options import settings
from runner.project_dir import ProjectDir
from runner.tracking.relocate import follow_move
from runner.tracking.target import UI_PORT, Target
from runner.tracking.tracker import close_abandoned
from runner.tracking.ui import serve_ui


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--port", type=int, default=UI_PORT, help=f"printed links assume {UI_PORT}")


def main(project: ProjectDir, options: Namespace) -> int:
    target = Target.of(project, settings(project, options).mlflow)
    follow_move(target)
    close_abandoned(project)
    if target.uri.startswith("http"):
        print(f"Runs go to a server, which has its own UI: {target.shown}")
        return 0
    say(f"The MLflow UI will be at http://127.0.0.1:{options.port} in a few seconds. Ctrl-C stops it.")
    key = secrets.token_hex(16)
    say(f"Through an SSH tunnel or a proxy, open it once as http://127.0.0.1:{options.port}/?key={key}")
    return serve_ui(target, options.port, key)
