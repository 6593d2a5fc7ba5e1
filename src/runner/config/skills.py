"""Finds and reads skills in the SKILL.md format."""

import re
from dataclasses import dataclass
from pathlib import Path

from runner.errors import UserError
from runner.project_dir import SHIPPED, ProjectDir
from runner.spec.agent import harness_name
from runner.text import read_text
from runner.yamlfile import parse_yaml

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$\n?(.*)", re.DOTALL | re.MULTILINE)
_PLAIN_VALUE = re.compile(r"^(?!name:)([\w-]+): +([^\s\"'>|].*(?:\n+ .*)*)", re.MULTILINE)
# Collections sort their skills into folders, by topic or by author.
MAX_DEPTH = 3
SHIPPED_SKILLS = ("commit-message", "report-style")


@dataclass(frozen=True)
class FoundSkill:
    name: str
    description: str
    body: str
    folder: Path

    @property
    def is_shipped(self) -> bool:
        """Such a skill is offered only to a task that names it. In a checkout, the user's own lie beside them."""
        return self.name in SHIPPED_SKILLS and self.folder.is_relative_to(SHIPPED / ".dsh/skills")


def find_skills(project: ProjectDir, skill_paths: tuple[str, ...]) -> dict[str, FoundSkill]:
    """Return the skills by the name that the harness knows. Of two with one name, the first place wins."""
    extra = [project.locate(path) for path in skill_paths]
    for written, path in zip(skill_paths, extra, strict=True):
        if not path.is_dir():
            raise UserError(f"skill_paths: {written} is not a folder. Fix the path, or remove it.")
    found: dict[str, FoundSkill] = {}
    for place in (project.root / ".dsh/skills", project.root / ".agents/skills", *extra, SHIPPED / ".dsh/skills"):
        here: dict[str, FoundSkill] = {}
        for skill in map(_read, _skill_files(place, project)):
            if duplicate := here.get(harness_name(skill.name)):
                raise UserError(f"{duplicate.folder} and {skill.folder} are both called '{skill.name}'. Rename one.")
            here[harness_name(skill.name)] = skill
        found = {**here, **found}
    return dict(sorted(found.items()))


def _skill_files(folder: Path, project: ProjectDir, depth: int = MAX_DEPTH) -> list[Path]:
    if folder.is_symlink() and not folder.exists():
        raise UserError(f"{project.display_path(folder)} is a link to nothing. Fix it, or remove it.")
    entries = sorted(folder.glob("[!.]*"))
    if own := [path for path in entries if path.name.lower() == "skill.md"]:
        return own[:1]
    for path in entries if folder == project.root / ".dsh/skills" else ():
        if path.suffix == ".md" and path.is_file() and _FRONT_MATTER.fullmatch(read_text(path)):
            raise UserError(
                f"{project.display_path(path)}: a skill has a folder of its own. Move it to {path.stem}/SKILL.md."
            )
    return [file for entry in entries for file in _skill_files(entry, project, depth - 1)] if depth else []


def _read(path: Path) -> FoundSkill:
    text = read_text(path)
    parts = _FRONT_MATTER.fullmatch(text)
    if not parts and re.match(r"\s*---[ \t]*\n[\w-]+:", text):
        raise UserError(f"{path}: the front matter never ends. Put a line of --- below it.")
    front = _front_matter(parts[1], path) if parts else {}
    body = (parts[2] if parts else text).strip()
    if not body:
        raise UserError(f"{path} has no instructions. Write them below the front matter.")
    description = " ".join(str(front.get("description") or body.splitlines()[0].lstrip("# ")).split())
    return FoundSkill(str(front.get("name") or path.parent.name), description, body, path.parent)


def _front_matter(text: str, path: Path) -> dict[str, object]:
    # Skill authors write `description: Use when: ...` and `argument-hint: [a] [b]`, which other tools accept.
    lenient = _PLAIN_VALUE.sub(
        lambda pair: f"{pair[1]}: '" + pair[2].replace("'", "''") + "'", text.replace("\xa0", " ")
    )
    front = parse_yaml(f"\n{lenient}", path) or {}
    if not isinstance(front, dict):
        raise UserError(f"{path}: the front matter must hold `name:` and `description:`.")
    return front
