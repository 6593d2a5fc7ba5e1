"""A leader and members that plan their work at run time."""

import re
from typing import Self

from pydantic import Field, PositiveInt, model_validator

from runner.errors import unknown
from runner.spec.agent import AgentRef
from runner.spec.base import Duration, Name, Spec

MAX_MEMBERS = 50
# These name the other senders of messages and the other owners of session logs.
USER, RUNNER = "user", "runner"
_RESERVED = re.compile(rf"{USER}|{RUNNER}|agent|judge\d+|(.*-)?sub\d+")


class Member(AgentRef):
    # What the member is for. The whole team is told.
    role: str = ""


class TeamLimits(Spec):
    turns: PositiveInt = 100
    tokens: PositiveInt = 10_000_000
    time: Duration = 3600
    # For one turn of one member.
    turn_timeout: Duration = 900
    max_steps: PositiveInt = 100


class Team(Spec):
    description: str = ""
    leader: str
    members: dict[Name, Member] = Field(min_length=1, max_length=MAX_MEMBERS)
    direct_chat: bool = False
    limits: TeamLimits = Field(default_factory=TeamLimits)

    @model_validator(mode="after")
    def _names_fit(self) -> Self:
        if self.leader not in self.members:
            raise ValueError(f"leader: {unknown('member', self.leader, self.members)}")
        for name in filter(_RESERVED.fullmatch, self.members):
            raise ValueError(f"members: the name '{name}' is reserved. Choose another.")
        return self


def member_id(task: str, member: str) -> str:
    return f"{task}.{member}"
