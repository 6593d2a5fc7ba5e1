"""Gets a team going: from nothing, or from where it stopped, with the members that it has now."""

from collections.abc import Callable, Sequence

from runner.spec.team import RUNNER, USER, Team
from runner.store.team_board import Board, Change, Roster, TeamMessage
from runner.tasks.team.prompts import INTERRUPTED, board_text


def from_scratch(team: Team, goal: str, basis: str, said: Sequence[TeamMessage] = ()) -> Change:
    """Make the change that starts a team anew. `said` is what the user has added to the goal."""
    again = [
        message if message.to in team.members else message.model_copy(update={"to": team.leader}) for message in said
    ]
    messages = [TeamMessage(sender=USER, to=team.leader, text=goal), *again]
    return Change(clear="all", roster=_roster(team, basis), messages=messages)


def continued(team: Team, goal: str, board: Board, was_delivered: Callable[[str], bool]) -> Change:
    """Make the change that lets a stopped team go on, with the members that it has now."""
    assert board.roster
    change = Change(roster=_roster(team, board.roster.basis))
    if not board.members:  # it was reset
        change.messages.append(TeamMessage(sender=USER, to=team.leader, text=goal))
        return change
    for name, member in board.members.items():
        if name in team.members and member.reading is not None:
            if was_delivered(name):
                change.messages.append(TeamMessage(sender=RUNNER, to=name, text=INTERRUPTED))
            else:
                change.undelivered.append(name)
    orphans = [task for task in board.open_tasks if task.owner and task.owner not in team.members]
    change.board_tasks = [task.model_copy(update={"owner": None, "status": "pending"}) for task in orphans]
    news = [f"{name} has joined the team." for name in team.members if name not in board.members]
    news += [f"{name} has left the team." for name in board.members if name not in team.members]
    news += [f"{task.id} has no owner now." for task in orphans]
    if (former := board.roster.leader) != team.leader:
        news.append(f"You now lead the team in place of {former}.\nThe goal: {goal}\nThe board:\n{board_text(board)}")
        if former in team.members:
            change.messages.append(
                TeamMessage(sender=RUNNER, to=former, text=f"{team.leader} now leads the team.", wakes=False)
            )
    if news:
        change.messages.append(TeamMessage(sender=RUNNER, to=team.leader, text="\n".join(news)))
    # What the user said to someone who has left must not be lost.
    unread = [
        message for name, member in board.members.items() if name not in team.members for message in member.mailbox
    ]
    change.messages += [message.model_copy(update={"to": team.leader}) for message in unread if message.note]
    return change


def _roster(team: Team, basis: str) -> Roster:
    return Roster(leader=team.leader, members=list(team.members), basis=basis)
