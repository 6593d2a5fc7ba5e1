"""Gets a team going: from nothing, or from where it stopped, with the members that it has now."""

from collections.abc import Callable, Sequence

from runner.spec.team import RUNNER, USER, Team
from runner.store.board import Board, Change, Mail, Roster
from runner.team.words import INTERRUPTED, board_text


def afresh(team: Team, goal: str, basis: str, said: Sequence[Mail] = ()) -> Change:
    """`said` is what the user has added to the goal."""
    again = [mail if mail.to in team.members else mail.model_copy(update={"to": team.leader}) for mail in said]
    mail = [Mail(sender=USER, to=team.leader, text=goal), *again]
    return Change(clear="all", roster=_roster(team, basis), mail=mail)


def continued(team: Team, goal: str, board: Board, has_heard: Callable[[str], bool]) -> Change:
    """`has_heard` tells whether a member's log holds the mail of its last turn."""
    assert board.roster
    change = Change(roster=_roster(team, board.roster.basis))
    if not board.desks:  # it was reset
        change.mail.append(Mail(sender=USER, to=team.leader, text=goal))
        return change
    for name, desk in board.desks.items():
        if name in team.members and desk.reading is not None:
            if has_heard(name):
                change.mail.append(Mail(sender=RUNNER, to=name, text=INTERRUPTED))
            else:
                change.undelivered.append(name)
    orphans = [card for card in board.open_cards if card.owner and card.owner not in team.members]
    change.cards = [card.model_copy(update={"owner": None, "status": "pending"}) for card in orphans]
    news = [f"{name} has joined the team." for name in team.members if name not in board.desks]
    news += [f"{name} has left the team." for name in board.desks if name not in team.members]
    news += [f"{card.id} has no owner now." for card in orphans]
    if (former := board.roster.leader) != team.leader:
        news.append(f"You now lead the team in place of {former}.\nThe goal: {goal}\nThe board:\n{board_text(board)}")
        if former in team.members:
            change.mail.append(Mail(sender=RUNNER, to=former, text=f"{team.leader} now leads the team.", wakes=False))
    if news:
        change.mail.append(Mail(sender=RUNNER, to=team.leader, text="\n".join(news)))
    # What the user said to someone who has left must not be lost.
    unread = [mail for name, desk in board.desks.items() if name not in team.members for mail in desk.mailbox]
    change.mail += [mail.model_copy(update={"to": team.leader}) for mail in unread if mail.note]
    return change


def _roster(team: Team, basis: str) -> Roster:
    return Roster(leader=team.leader, members=list(team.members), basis=basis)
