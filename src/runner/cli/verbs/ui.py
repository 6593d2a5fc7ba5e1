import secrets
from argparse import ArgumentParser, Namespace

from runner.cli.format import eprint
from runner.cli.options import load_settings
from runner.project_dir import ProjectDir
from runner.tracking.relocate import relocate_artifacts
from runner.tracking.target import Target
from runner.tracking.tracker import close_abandoned
from runner.tracking.ui import serve_ui
from runner.tracking.ui_port import DEFAULT_PORT, HOST, find_port, ports_folder


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--port", type=int, help=f"default: the last one used, or the first free from {DEFAULT_PORT}")


def main(project: ProjectDir, options: Namespace) -> int:
    target = Target.of(project, load_settings(project, options).mlflow)
    relocate_artifacts(target)
    close_abandoned(project)
    if target.uri.startswith("http"):
        print(f"Runs go to a server, which has its own UI: {target.display_uri}")
        return 0
    found = find_port(ports := ports_folder(project, target.display_uri))
    port = found.number if options.port is None else options.port
    if found.is_running and port == found.number:
        print(f"The MLflow UI is already running at http://{HOST}:{port}")
        return 0
    eprint(f"The MLflow UI will be at http://{HOST}:{port} in a few seconds. Ctrl-C stops it.")
    key = secrets.token_hex(16)
    eprint(f"Through an SSH tunnel or a proxy, open it once as http://{HOST}:{port}/?key={key}")
    return serve_ui(target, port, key, ports)
