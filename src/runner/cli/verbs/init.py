import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from runner.cli.format import program
from runner.cli.options import refuse_overrides
from runner.project_dir import ProjectDir
from runner.spec.editor_schema import pipeline_schema

STARTER = Path(__file__).parent.parent / "starter"
# Starter file -> its place in the project.
DESTINATIONS = {"hello.yaml": "pipelines/hello.yaml", "config.yaml": "conf/config.yaml", "env.example": ".env.example"}
SCHEMA = "pipelines/pipeline.schema.json"
IGNORED = [".env", ".venv/", "outputs/", "sessions/", "mlflow.db*", "mlartifacts/"]


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "Files that exist are kept. Only the editor's schema is written anew."


def main(project: ProjectDir, options: Namespace) -> int:
    refuse_overrides(options)
    contents = {place: (STARTER / name).read_text(encoding="utf-8") for name, place in DESTINATIONS.items()}
    for place, text in {**contents, SCHEMA: json.dumps(pipeline_schema(), indent=1) + "\n"}.items():
        path = project.root / place
        # A new .yaml would shadow the user's .yml.
        keep = place != SCHEMA and (path.exists() or (path.suffix == ".yaml" and path.with_suffix(".yml").exists()))
        if not keep:
            path.parent.mkdir(exist_ok=True)
            path.write_text(text, encoding="utf-8")
        print(f"{'kept ' if keep else 'wrote'} {place}")
    with (project.root / ".gitignore").open("a+b") as ignore:
        ignore.seek(0)
        present = ignore.read()
        missing = [line.encode() for line in IGNORED if line.encode() not in present.split()]
        if missing:
            ignore.write(b"\n" * (present[-1:] not in b"\n") + b"\n".join(missing) + b"\n")
    print(f"{'wrote' if missing else 'kept '} .gitignore\nTry it with no key: {program()} pipeline=hello model=demo")
    return 0
