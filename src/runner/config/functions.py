"""Finds the project's code that a `call` names, and hashes it without running it."""

import ast
from collections.abc import Iterator
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path

from runner.errors import UserError, unknown
from runner.project_dir import ProjectDir
from runner.spec.base import digest
from runner.store.blobs import hash_file


class Functions:
    def __init__(self, project: ProjectDir) -> None:
        self._project = project
        self.fingerprint = cache(self._fingerprint)

    def _fingerprint(self, target: str) -> str:
        """Hash the function's module, and every module of the project that it imports."""
        module, function = target.split(":")
        package = module.partition(".")[0]
        if path := self._find(module):
            _check_defined(self._parse(path), function, self._project.display_path(path))
        elif any((root / package).is_dir() for root in self._project.roots) or not PathFinder.find_spec(package):
            file = f"{module.replace('.', '/')}.py"
            siblings = [each.stem for each in (self._project.root / file).parent.glob("*.py")]
            hint = f": {unknown('module', Path(file).stem, siblings)}" if siblings else " in the project's folder."
            raise UserError(f"there is no {file}{hint}")
        return digest(self._hash_modules(module))

    def _find(self, module: str) -> Path | None:
        stem = module.replace(".", "/")
        places = (root / name for root in self._project.roots for name in (f"{stem}/__init__.py", f"{stem}.py"))
        return next((path for path in places if path.is_file()), None)

    def _parse(self, path: Path) -> ast.Module:
        try:
            return ast.parse(path.read_bytes())
        except (SyntaxError, ValueError) as error:
            raise UserError(f"{self._project.display_path(path)} is not valid Python: {error}.") from error

    def _hash_modules(self, module: str) -> dict[str, str]:
        found: dict[str, str] = {}
        pending = [module]
        while pending:
            name = pending.pop()
            if name and name not in found:
                pending.append(name.rpartition(".")[0])
                if path := self._find(name):
                    found[name] = hash_file(path)
                    pending += _imports(self._parse(path), name if path.stem == "__init__" else name.rpartition(".")[0])
        return found


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            anchor = package.rsplit(".", node.level - 1)[0] if node.level else ""
            yield from (".".join(filter(None, [anchor, node.module, alias.name])) for alias in node.names)


def _check_defined(tree: ast.Module, function: str, file: str) -> None:
    nodes = list(ast.walk(tree))
    functions = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)}
    others = {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
    others |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    if function not in functions | others and "*" not in others:
        raise UserError(f"{file}: {unknown('function', function, functions)}")
