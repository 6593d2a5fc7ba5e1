"""Where a project keeps its config groups and their options."""

from pathlib import Path

SUFFIXES = (".yaml", ".yml")


def location(root: Path, config_path: str) -> Path:
    group, _, rest = config_path.partition("/")
    return root / "pipelines" / rest if group == "pipeline" else root / "conf" / config_path


def option_file(root: Path, config_path: str) -> Path | None:
    stem = location(root, config_path.removesuffix(".yaml").removesuffix(".yml"))
    return next((path for suffix in SUFFIXES if (path := Path(f"{stem}{suffix}")).is_file()), None)


def option_names(root: Path, group: str) -> list[str]:
    return [path.stem for path in location(root, group).glob("[!.]*") if path.suffix in SUFFIXES]


def group_names(root: Path, parent: str = "") -> list[str]:
    groups = [path.name for path in location(root, parent).glob("[!._]*/")]
    return groups + (["pipeline"] if not parent and location(root, "pipeline").is_dir() else [])
