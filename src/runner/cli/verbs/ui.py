import secrets
from argparse import ArgumentParser, Namespace

from runner.cli.format import eprint
from runner.cli.options import load_settings
from runner.project_dir import ProjectDir
from runner.tracking.relocate import relocate_artifacts
from runner.tracking.target import UI_PORT, Target
from runner.tracking.tracker import close_abandoned
from runner.tracking.ui import serve_ui


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--port", type=int, default=UI_PORT, help=f"printed links assume {UI_PORT}")


def main(project: ProjectDir, options: Namespace) -> int:
    target = Target.of(project, load_settings(project, options).mlflow)
    relocate_artifacts(target)
    close_abandoned(project)
    if target.uri.startswith("http"):
        print(f"Runs go to a server, which has its own UI: {target.display_uri}")
        return 0
    eprint(f"The MLflow UI will be at http://127.0.0.1:{options.port} in a few seconds. Ctrl-C stops it.")
    key = secrets.token_hex(16)
    eprint(f"Through an SSH tunnel or a proxy, open it once as http://127.0.0.1:{options.port}/?key={key}")
    return serve_ui(target, options.port, key)
