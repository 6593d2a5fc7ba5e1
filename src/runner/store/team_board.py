"""A team's tasks, messages and conversations, as its journal events tell them."""

from dataclasses import dataclass, field
from typing import Literal

from runner.store.records import Record

TaskStatus = Literal["pending", "assigned", "running", "blocked", "completed", "failed", "cancelled"]


class BoardTask(Record):
    """A task on the board."""

    id: str
    title: str
    description: str = ""
    owner: str | None = None
    status: TaskStatus
    result: str = ""

    @property
    def is_open(self) -> bool:
        return self.status not in ("completed", "failed", "cancelled")


class TeamMessage(Record):
    sender: str
    to: str
    text: str
    # One that does not wake its reader goes along with the next that does.
    wakes: bool = True
    # The inbox file that it came from, if the user wrote it.
    note: str | None = None


class Turn(Record):
    """A member has been given the first `count` messages of its mailbox."""

    member: str
    count: int
    log: str


class TurnEnd(Record):
    member: str
    text: str = ""
    error: str | None = None


class Roster(Record):
    leader: str
    members: list[str]
    # A hash of the goal and the starting files. While it stays, the team goes on where it was.
    basis: str


class Change(Record):
    """One journal event, so all of it happens or none."""

    # `conversations` is a reset, which keeps the files. `all` starts afresh.
    clear: Literal["conversations", "all"] | None = None
    dissolved: bool = False
    roster: Roster | None = None
    # Members whose last turn never reached their log, so that its messages are still to be delivered.
    undelivered: list[str] = []
    board_tasks: list[BoardTask] = []
    messages: list[TeamMessage] = []
    turn: Turn | None = None
    ended: TurnEnd | None = None
    # Since the last such event: path -> its entry, null once removed. `restored` are back as they began.
    files: dict[str, str | None] = {}
    restored: list[str] = []


@dataclass
class MemberState:
    """One member's part of the board."""

    mailbox: list[TeamMessage] = field(default_factory=list)
    # The messages of a turn that has not ended.
    reading: list[TeamMessage] | None = None
    # How many messages each of its turns was given.
    turns: list[int] = field(default_factory=list)
    log: str | None = None
    last_reply: str = ""

    @property
    def has_waking_message(self) -> bool:
        return any(message.wakes for message in self.mailbox)


@dataclass
class Board:
    roster: Roster | None = None
    tasks: dict[str, BoardTask] = field(default_factory=dict)
    members: dict[str, MemberState] = field(default_factory=dict)
    # What the team has changed in its workspace.
    files: dict[str, str | None] = field(default_factory=dict)
    history: list[tuple[float, Change]] = field(default_factory=list)
    notes: set[str] = field(default_factory=set)
    dissolved: bool = False

    def apply(self, time: float, change: Change) -> None:
        if change.clear:
            self.tasks, self.members, self.history = {}, {}, []
            self.files = {} if change.clear == "all" else self.files
        self.dissolved |= change.dissolved
        if change.roster:
            self.roster = change.roster
            self.members = {member: self.members.get(member, MemberState()) for member in change.roster.members}
        for member in map(self.members.__getitem__, change.undelivered):
            member.mailbox[:0], member.reading = member.reading or [], None
            member.turns.pop()
        self.tasks |= {task.id: task for task in change.board_tasks}
        for message in change.messages:
            self.members[message.to].mailbox.append(message)
            self.notes.update([message.note] if message.note else [])
        if turn := change.turn:
            member = self.members[turn.member]
            member.reading, member.mailbox = member.mailbox[: turn.count], member.mailbox[turn.count :]
            member.log = turn.log
            member.turns.append(turn.count)
        if ended := change.ended:
            self.members[ended.member].reading, self.members[ended.member].last_reply = None, ended.text
        self.files |= change.files
        for name in change.restored:
            del self.files[name]
        self.history.append((time, change))

    @property
    def open_tasks(self) -> list[BoardTask]:
        return [task for task in self.tasks.values() if task.is_open]

    @property
    def said(self) -> list[TeamMessage]:
        """The user's messages since the team began or was reset."""
        messages = (message for _, change in self.history for message in change.messages)
        return list({message.note: message for message in messages if message.note}.values())

    @property
    def is_uninterrupted(self) -> bool:
        starts = [change for _, change in self.history if change.roster or change.clear]
        return [change.clear for change in starts] == ["all"] and not self.said

    @property
    def contents(self) -> dict[str, str]:
        """The stored files that the team goes on from."""
        return {name: entry for name, entry in self.files.items() if entry}
