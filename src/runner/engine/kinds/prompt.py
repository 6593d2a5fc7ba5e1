"""`prompt`: an agent session."""

from runner.engine.attachments import attached
from runner.engine.conversation import open_session
from runner.engine.submission import Submission
from runner.engine.unit import Answer, Attempt
from runner.errors import TaskError
from runner.graph.templates import render
from runner.store.files import read_lines
from runner.store.records import MAIN_ROLE
from runner.store.sessionlog import Entry


async def perform(attempt: Attempt) -> Answer:
    unit, task = attempt.unit, attempt.unit.task
    agent = attempt.run.spec.agent(unit.name)
    attempt.prompt = render(task.prompt or "", unit.variables)
    if not attempt.prompt.strip():
        raise TaskError("the prompt is empty once it is rendered.")
    opening = "\n\n".join([*attached(attempt), attempt.prompt])
    attempt.skills_loaded += [agent.skills[name].name for name in agent.preload_skills]
    submission = None if task.schema_ is None else Submission(task.schema_)
    session = await open_session(attempt, agent, tools=[submission.tool] if submission else [], seed=_history(attempt))

    async def say(message: str) -> Answer:
        if submission:
            return Answer(*await submission.ask(session, message, task.max_steps), revise=say)
        if not (text := (await session.turn(message, task.max_steps)).strip()):
            raise TaskError("the agent's reply was empty.")
        return Answer(text, revise=say)

    return await say(opening)


def _history(attempt: Attempt) -> list[Entry] | None:
    source = attempt.unit.task.session
    if source is None:
        return None
    results = attempt.run.folder.state.record.tasks[source].results
    if not results:
        raise TaskError(f"session: '{source}' was skipped, so it has no conversation to continue.")
    return read_lines(attempt.run.services.project.root / results[0].sessions[MAIN_ROLE])[1:]
