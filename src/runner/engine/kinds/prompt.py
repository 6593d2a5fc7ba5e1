"""`prompt`: an agent session."""

from runner.engine.attachments import attached
from runner.engine.knowledge import knowledge_tools
from runner.engine.lasting import task_session
from runner.engine.submission import Submission
from runner.engine.unit import Answer, Attempt
from runner.errors import TaskError
from runner.graph.templates import render


async def perform(attempt: Attempt) -> Answer:
    unit, task = attempt.unit, attempt.unit.task
    agent = attempt.run.spec.agent(unit.name)
    attempt.prompt = await render(task.prompt or "", unit.variables)
    if not attempt.prompt.strip():
        raise TaskError("the prompt is empty once it is rendered.")
    opening = "\n\n".join([*await attached(attempt), attempt.prompt])
    attempt.skills_loaded += [agent.skills[name].name for name in agent.preload_skills]
    submission = None if task.schema_ is None else Submission(task.schema_)
    tools = [*([submission.tool] if submission else []), *knowledge_tools(attempt)]
    session = await task_session(attempt, agent, tools)

    async def say(message: str) -> Answer:
        if submission:
            return Answer(*await submission.ask(session, message, task.max_steps), revise=say)
        if not (text := (await session.turn(message, task.max_steps)).strip()):
            raise TaskError("the agent's reply was empty.")
        return Answer(text, revise=say)

    return await say(opening)
