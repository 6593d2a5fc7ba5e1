from argparse import ArgumentParser, Namespace

from runner.cli.format import print_table
from runner.cli.options import load_settings
from runner.config.skills import find_skills
from runner.project_dir import SHIPPED, ProjectDir


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["list"])


def main(project: ProjectDir, options: Namespace) -> int:
    rows = []
    for skill in find_skills(project, load_settings(project, options).skill_paths).values():
        origin = "shipped" if skill.folder.is_relative_to(SHIPPED / ".dsh") else project.display_path(skill.folder)
        rows.append([skill.name, origin, skill.description[:100]])
    print_table(["skill", "from", "description"], rows)
    return 0
