from argparse import ArgumentParser, Namespace

from runner.cli.options import load_settings
from runner.limits import MB
from runner.project_dir import ProjectDir
from runner.store.blobs import Blobs
from runner.store.cache import Cache


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("action", choices=["prune"], help="remove expired entries, and files that no run names")
    parser.add_argument("--all", action="store_true", help="remove every entry, expired or not")
    parser.add_argument("--scratch", action="store_true", help="also remove the files that only a new score could read")


def main(project: ProjectDir, options: Namespace) -> int:
    max_age = 0 if options.all else load_settings(project, options).cache_ttl
    entries, freed = Cache(project, Blobs(project.state)).prune(max_age, scratch=options.scratch)
    print(f"Removed {entries} cache entries and {freed / MB:.1f} MB of files.")
    return 0
