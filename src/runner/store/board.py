"""A team's tasks, mail and conversations, as its journal events tell them."""

from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel, ConfigDict

TaskStatus = Literal["pending", "assigned", "running", "blocked", "completed", "failed", "cancelled"]


class _Stored(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Card(_Stored):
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


class Mail(_Stored):
    sender: str
    to: str
    text: str
    # Quiet mail goes along with the next that wakes its reader.
    wakes: bool = True
    # The inbox file that it came from, if the user wrote it.
    note: str | None = None


class Turn(_Stored):
    """A member has been given the first `count` messages of its mailbox."""

    member: str
    count: int
    log: str


class TurnEnd(_Stored):
    member: str
    text: str = ""
    error: str | None = None


class Roster(_Stored):
    leader: str
    members: list[str]
    # A hash of the goal and the starting files. While it stays, the team goes on where it was.
    basis: str


class Change(_Stored):
    """One journal event, so all of it happens or none."""

    # `conversations` is a reset, which keeps the files. `all` starts afresh.
    clear: Literal["conversations", "all"] | None = None
    dissolved: bool = False
    roster: Roster | None = None
    # Members whose last turn never reached their log, so that its mail is still to be delivered.
    undelivered: list[str] = []
    cards: list[Card] = []
    mail: list[Mail] = []
    turn: Turn | None = None
    ended: TurnEnd | None = None
    # Since the last such event: path -> its entry, null once removed. `restored` are back as they began.
    files: dict[str, str | None] = {}
    restored: list[str] = []


@dataclass
class Desk:
    """One member's part of the board."""

    mailbox: list[Mail] = field(default_factory=list)
    # The mail of a turn that has not ended.
    reading: list[Mail] | None = None
    # How many messages each of its turns was given.
    turns: list[int] = field(default_factory=list)
    log: str | None = None
    last_words: str = ""

    @property
    def is_wanted(self) -> bool:
        return any(mail.wakes for mail in self.mailbox)


@dataclass
class Board:
    roster: Roster | None = None
    cards: dict[str, Card] = field(default_factory=dict)
    desks: dict[str, Desk] = field(default_factory=dict)
    # What the team has changed in its workspace.
    files: dict[str, str | None] = field(default_factory=dict)
    history: list[tuple[float, Change]] = field(default_factory=list)
    notes: set[str] = field(default_factory=set)
    dissolved: bool = False

    def apply(self, time: float, change: Change) -> None:
        if change.clear:
            self.cards, self.desks, self.history = {}, {}, []
            self.files = {} if change.clear == "all" else self.files
        self.dissolved |= change.dissolved
        if change.roster:
            self.roster = change.roster
            self.desks = {member: self.desks.get(member, Desk()) for member in change.roster.members}
        for desk in map(self.desks.__getitem__, change.undelivered):
            desk.mailbox[:0], desk.reading = desk.reading or [], None
            desk.turns.pop()
        self.cards |= {card.id: card for card in change.cards}
        for mail in change.mail:
            self.desks[mail.to].mailbox.append(mail)
            self.notes.update([mail.note] if mail.note else [])
        if turn := change.turn:
            desk = self.desks[turn.member]
            desk.reading, desk.mailbox, desk.log = desk.mailbox[: turn.count], desk.mailbox[turn.count :], turn.log
            desk.turns.append(turn.count)
        if ended := change.ended:
            self.desks[ended.member].reading, self.desks[ended.member].last_words = None, ended.text
        self.files |= change.files
        for name in change.restored:
            del self.files[name]
        self.history.append((time, change))

    @property
    def open_cards(self) -> list[Card]:
        return [card for card in self.cards.values() if card.is_open]

    @property
    def said(self) -> list[Mail]:
        """The user's messages since the team began or was reset."""
        return list({mail.note: mail for _, change in self.history for mail in change.mail if mail.note}.values())

    @property
    def ran_in_one_go(self) -> bool:
        starts = [change for _, change in self.history if change.roster or change.clear]
        return [change.clear for change in starts] == ["all"] and not self.said

    @property
    def contents(self) -> dict[str, str]:
        """The stored files that the team goes on from."""
        return {name: entry for name, entry in self.files.items() if entry}
