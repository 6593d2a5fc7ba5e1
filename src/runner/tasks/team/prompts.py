"""What members are told."""

from collections.abc import Mapping, Sequence
from html import escape

from runner.spec.agent import Agent
from runner.spec.team import Team
from runner.store.team_board import Board, BoardTask, TeamMessage

LEADING = """\
You lead it. Plan the work, hand it out with team_create_task, and then end your turn. Never wait or poll: results, \
failures and questions wake you. A member knows only what you write to it, so describe each task in full. Check what \
comes back. Once no task is open, your last reply is the team's answer to the user, so make it complete."""
FOLLOWING = """\
Your leader is {leader}. Do the tasks that you are given, and report each with team_update_task: completed with \
the result, failed with the cause, or blocked with your question. Nobody reads your plain replies. When you \
have nothing to do or need an answer, end your turn: a message wakes you. You may send messages to {readers}."""
INTERRUPTED = (
    "The team was stopped during your last turn, and now goes on. The effects of your last steps may be missing, so "
    "check the files and the board, then continue."
)


def team_prompt(team: Team, name: str, agents: Mapping[str, Agent]) -> str:
    """Write what a member is told of its team. It joins the persona, so that it outlasts compaction."""
    readers = "any member" if team.direct_chat else "the leader only"
    duty = LEADING if name == team.leader else FOLLOWING.format(leader=team.leader, readers=readers)
    members = [f"- {each} ({_rights(agents[each])}) {ref.role}".strip() for each, ref in team.members.items()]
    opening = f"You are {name}, in a team whose members share a working directory and nothing else."
    return "\n".join([f"{opening} {duty}", "", "The members:", *members])


def _rights(agent: Agent) -> str:
    if agent.plugins.tools == ():
        return "cannot use files"
    writes = "cannot change files" if agent.sandbox.mode == "read-only" else "can change files"
    return writes + (", has a shell" if agent.plugins.has_shell else "")


def turn_heading(number: int) -> str:
    """Write the line that begins a turn's prompt, by which the turn can be found in a log."""
    return f"Your turn {number}.\n"


def turn_prompt(number: int, mailbox: Sequence[TeamMessage]) -> str:
    # No member may pass for the user or the leader by writing a message inside its own.
    bodies = [m.text.strip().replace("<message", "&lt;message").replace("</message", "&lt;/message") for m in mailbox]
    messages = [f'<message from="{escape(m.sender)}">\n{b}\n</message>' for m, b in zip(mailbox, bodies, strict=True)]
    return turn_heading(number) + "\n".join(messages)


def task_text(task: BoardTask) -> str:
    owner = f", owner {task.owner}" if task.owner else ""
    return f"{task.id} is {task.status}{owner}: {task.title}" + (f"\nResult: {task.result}" if task.result else "")


def board_text(board: Board) -> str:
    tasks = [task_text(c) + (f"\nDescription: {c.description}" if c.description else "") for c in board.tasks.values()]
    return "\n\n".join(tasks) or "The board has no tasks."


def reminder(board: Board) -> str:
    lines = ["Everyone is idle, and these tasks are still open:", *map(task_text, board.open_tasks)]
    for owner in dict.fromkeys(task.owner for task in board.open_tasks):
        if owner and board.roster and owner != board.roster.leader and board.members[owner].last_reply:
            lines.append(f"{owner} last said: {board.members[owner].last_reply}")
    return "\n".join([*lines, "Complete, cancel or reassign each. If they stay open, the team fails."])
