import re
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from datetime import datetime

from runner.cli.format import eprint, print_json, print_table
from runner.config.compose import Composer
from runner.errors import UserError
from runner.project_dir import ProjectDir
from runner.projects.todos import Todo, Todos
from runner.store.database import transaction
from runner.store.index import find
from runner.times import normalize_text, zone_of

# Action -> how it is used, and the flags that it takes.
ACTIONS = {
    "list": ("[--all]", {"all"}),
    "add": ("TEXT [--due WHEN] [--run RUN]", {"due", "run"}),
    "done": ("NUMBER ...", set()),
    "edit": ("NUMBER [TEXT] [--due WHEN] [--reopen]", {"due", "reopen"}),
    "rm": ("NUMBER ...", set()),
}
# A todo may well read `x=3 is wrong`. Only these keys can bear on which list is meant.
_OVERRIDE = re.compile(r"~project|[+~]{0,2}(project(\.\w+)?|experiment)=.*", re.DOTALL)


def add_arguments(parser: ArgumentParser) -> None:
    lines = [f"dsh-runner todo {action} {usage} [project=NAME]" for action, (usage, _) in ACTIONS.items()]
    parser.usage = "\n       ".join(lines)
    parser.add_argument("action", nargs="?", default="list", metavar="ACTION", help=", ".join(ACTIONS))
    parser.add_argument("--due", metavar="WHEN", help="2030-03-01, '2030-03-01 18:00', tomorrow, 'fri 9:00' or none")
    parser.add_argument("--run", metavar="RUN", help="the run that the todo came from")
    parser.add_argument("--all", action="store_true", default=None, help="list the done ones too")
    parser.add_argument("--reopen", action="store_true", default=None, help="undo `done`")
    parser.add_argument("--json", action="store_true", help="print the todos as JSON")


def main(project: ProjectDir, options: Namespace) -> int:
    typed = [options.action, *options.overrides]
    action, *words = [word for word in typed if not _OVERRIDE.fullmatch(word)] or ["list"]
    if action not in ACTIONS:
        raise UserError(f"'{action}' is not one of {', '.join(ACTIONS)}. To add a todo, write: todo add TEXT")
    for flag in {"due", "run", "all", "reopen"} - ACTIONS[action][1]:
        if getattr(options, flag) is not None:
            raise UserError(f"--{flag} means nothing here. {_usage(action)}")
    config = Composer(project).compose([word for word in typed if _OVERRIDE.fullmatch(word)])
    name, zone = config.choices.get("project", ""), zone_of(config.settings().project)
    now = datetime.now(zone)
    run = None if options.run is None else find(project, options.run).id
    with transaction(project) as database:
        todos = _run_action(Todos(database, name, now), action, words, options, run)
    if options.json:
        print_json([{**asdict(t), "status": t.status(now)} for t in todos])
    elif todos:
        rows = []
        for todo in todos:
            status = "removed" if action == "rm" else todo.status(now)
            rows.append([str(todo.id), status, todo.format_due(zone) or "-", todo.run or "-", todo.text])
        print_table(["todo", "status", "due", "run", "what"], rows)
    else:
        where = f"in {name}" if name else "outside named projects"
        eprint(f"There are no {'' if options.all else 'open '}todos {where}.")
    return 0


def _run_action(todos: Todos, action: str, words: list[str], options: Namespace, run: str | None) -> list[Todo]:
    match action, words:
        case "list", []:
            return todos.listed(with_done=bool(options.all))
        case "add", [_, *_]:
            return [todos.add(" ".join(words), options.due, run)]
        case "done", [_, *_]:
            return [todos.edit(number, done=True) for number in _parse_numbers(words)]
        case "rm", [_, *_]:
            return [todos.remove(number) for number in _parse_numbers(words)]
        case "edit", [which, *text] if text or options.due is not None or options.reopen:
            changes = {"text": " ".join(text) if text else None, "due": options.due}
            return [todos.edit(n, **changes, done=False if options.reopen else None) for n in _parse_numbers([which])]
    raise UserError(_usage(action))


def _parse_numbers(words: list[str]) -> list[int]:
    pieces = normalize_text(" ".join(words)).replace(",", " ").split()
    if not pieces or not all(re.fullmatch(r"#?[0-9]{1,15}", piece) for piece in pieces):
        raise UserError(f"'{' '.join(words)}' is not a todo's number. `todo list` shows the numbers.")
    return list(dict.fromkeys(int(piece.lstrip("#")) for piece in pieces))


def _usage(action: str) -> str:
    return f"Write: todo {action} {ACTIONS[action][0]} [project=NAME]"
