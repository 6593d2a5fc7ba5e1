"""The four team tools: who may do what, and whom it wakes. Each gives a change to journal, and its reply."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, get_args

from runner.errors import TaskError, unknown
from runner.spec.team import Team
from runner.store.team_board import Board, BoardTask, Change, TaskStatus, TeamMessage
from runner.tasks.team.prompts import board_text, task_text

MAX_TEXT_CHARS = 100_000
_TEXT = {"type": "string"}
_SOME_TEXT = {**_TEXT, "pattern": r"\S"}


@dataclass(frozen=True)
class Caller:
    team: Team
    board: Board
    name: str

    @property
    def leads(self) -> bool:
        return self.name == self.team.leader

    def message(self, to: str | None, text: str, *, wakes: bool = True) -> list[TeamMessage]:
        """Make a message from the caller, unless it would go to the caller or to nobody."""
        return [TeamMessage(sender=self.name, to=to, text=text, wakes=wakes)] if to and to != self.name else []

    def require_member(self, name: str) -> None:
        if name not in self.team.members:
            raise TaskError(unknown("member", name, self.team.members))


def create_task(caller: Caller, title: str, description: str = "", owner: str = "") -> tuple[Change, str]:
    if owner:
        caller.require_member(owner)
    task_id, status = f"t{len(caller.board.tasks) + 1}", "assigned" if owner else "pending"
    task = BoardTask(id=task_id, title=title, description=description, owner=owner or None, status=status)
    change = Change(board_tasks=[task], messages=caller.message(task.owner, _assignment(task)))
    advice = " If that is all for now, end your turn with a short reply. The result wakes you." * len(change.messages)
    return change, f"Created {task.id}, {f'assigned to {owner}' if owner else 'with no owner yet'}.{advice}"


def update_task(
    caller: Caller, task_id: str, status: TaskStatus | None = None, result: str | None = None, owner: str = ""
) -> tuple[Change, str]:
    if not (old := caller.board.tasks.get(task_id)):
        raise TaskError(unknown("task", task_id, caller.board.tasks))
    moved = bool(owner) and owner != old.owner
    if not caller.leads:
        if old.owner != caller.name:
            raise TaskError(f"{task_id} is not yours. Only its owner and the leader may update it.")
        if moved:
            raise TaskError("Only the leader reassigns tasks. Send the leader a message.")
        if old.status == "cancelled":
            raise TaskError(f"{task_id} was cancelled. Stop working on it.")
    if moved:
        caller.require_member(owner)
    fields = {"owner": owner or old.owner, "status": status or ("assigned" if moved else old.status)}
    task = old.model_copy(update={**fields, "result": old.result if result is None else result})
    if task.owner is None and task.status in ("assigned", "running"):
        raise TaskError(f"{task_id} has no owner. Give it one.")
    if task.is_open and task.owner and task.owner not in caller.team.members:
        raise TaskError(f"{task.owner} has left the team. Give {task_id} another owner.")
    messages = _from_leader(caller, old, task) if caller.leads else _from_owner(caller, old, task)
    return Change(board_tasks=[task], messages=messages), f"{task_id} is {task.status}."


def _from_leader(caller: Caller, old: BoardTask, task: BoardTask) -> list[TeamMessage]:
    working = ("assigned", "running")
    moved = task.owner != old.owner
    taken = old.is_open and (moved or not task.is_open)
    stop = caller.message(old.owner, f"{old.id} is no longer yours to do.", wakes=False) if taken else []
    is_due = task.status in working and (moved or old.status not in working or task.status == "assigned")
    return [*stop, *(caller.message(task.owner, _assignment(task)) if is_due else [])]


def _from_owner(caller: Caller, old: BoardTask, task: BoardTask) -> list[TeamMessage]:
    is_news = task.status not in ("assigned", "running") and task != old
    return caller.message(caller.team.leader, task_text(task)) if is_news else []


def _assignment(task: BoardTask) -> str:
    note = f"Note: {task.result}" if task.result else ""
    report = f"Do it, then call team_update_task with task_id {task.id}, status completed and your result."
    return "\n".join(filter(None, [f"{task.id} is assigned to you: {task.title}", task.description, note, report]))


def send_message(caller: Caller, to: str, content: str) -> tuple[Change, str]:
    caller.require_member(to)
    if to == caller.name:
        raise TaskError("That is you. Name another member.")
    if not (caller.leads or to == caller.team.leader or caller.team.direct_chat):
        raise TaskError(f"Members of this team write only to the leader, {caller.team.leader}.")
    return Change(messages=caller.message(to, content)), f"Sent to {to}."


def get_task_board(caller: Caller) -> tuple[None, str]:
    return None, board_text(caller.board)


@dataclass(frozen=True)
class TeamTool:
    act: Callable[..., tuple[Change | None, str]]
    description: str
    properties: dict[str, Any]
    required: tuple[str, ...] = ()
    for_leader: bool = False

    @property
    def name(self) -> str:
        return f"team_{self.act.__name__}"

    @property
    def parameters(self) -> dict[str, Any]:
        required = list(self.required)
        return {"type": "object", "properties": self.properties, "required": required, "additionalProperties": False}


TOOLS = [
    TeamTool(
        create_task,
        "Put a task on the board and wake its owner. The owner knows only what the description says.",
        {"title": _SOME_TEXT, "description": _TEXT, "owner": _TEXT},
        ("title",),
        for_leader=True,
    ),
    TeamTool(
        update_task,
        "Change a task's status or result. completed, failed and blocked wake the leader, and running does not. "
        "Only the leader may change the owner, or send a task back with the status assigned.",
        {
            "task_id": {**_TEXT, "description": "Such as t1."},
            "status": {"type": "string", "enum": list(get_args(TaskStatus))},
            "result": _TEXT,
            "owner": _TEXT,
        },
        ("task_id",),
    ),
    TeamTool(
        send_message,
        "Send a member a question or an answer, which wakes it. A reply arrives in a later turn.",
        {"to": _TEXT, "content": _SOME_TEXT},
        ("to", "content"),
    ),
    TeamTool(get_task_board, "Show every task with its owner, status and result.", {}),
]
