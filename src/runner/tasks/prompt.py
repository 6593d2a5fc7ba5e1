"""`prompt`: an agent session."""

from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt

from runner.engine.unit import Answer, Attempt, Unit
from runner.errors import TaskError, error_context
from runner.graph.templates import render
from runner.harness.session import Unfinished
from runner.spec.agent import AgentRef
from runner.spec.task import Attachment, Task, Uses
from runner.tasks.context import attached_versions, knowledge_tools, load_attachments, preview_attachment
from runner.tasks.persistent_session import earlier_log, task_session
from runner.tasks.sessions import Opening, preview_text
from runner.tasks.step_recorder import StepRecorder
from runner.tasks.submit_result import REQUEST, Submission


def _attachments(value: Any) -> Any:
    entries = [value] if isinstance(value, str | dict) else value
    return [{"file": e} if isinstance(e, str) else e for e in entries] if isinstance(entries, list) else value


class PromptTask(Task, AgentRef):
    template_keys = ("prompt", "context")
    scheduling_keys = {*Task.scheduling_keys, "max_steps"}
    cached_by_default = True

    prompt: str | None = Field(None, pattern=r"\S")
    prompt_file: str | None = None
    context: Annotated[tuple[Attachment, ...], BeforeValidator(_attachments)] = ()
    session: str | None = None
    schema_: dict[str, Any] | None = Field(None, alias="schema")
    revisions: NonNegativeInt = 0
    max_steps: PositiveInt = 100

    @property
    def uses(self) -> Uses:
        return Uses(agent=self, attachments=self.context, session=self.session, schema=self.schema_)

    def with_files_read(self, read: Callable[[str], str]) -> Self:
        if self.prompt_file is None:
            return self
        with error_context("prompt_file"):
            return self.model_copy(update={"prompt": read(self.prompt_file), "prompt_file": None})

    async def fingerprint(self, unit: Unit) -> list[Any]:
        return [earlier_log(unit), await attached_versions(unit, self.context)]

    async def preview(self, attempt: Attempt) -> Opening:
        parts = {"context": "\n\n".join([await preview_attachment(attempt, each) for each in self.context])}
        parts["prompt"] = await preview_text(self.prompt or "", attempt)
        if self.schema_ is not None:
            parts |= {"prompt": parts["prompt"].rstrip(), "how to answer": REQUEST}
        tools = [*([] if self.schema_ is None else [Submission(self.schema_).tool]), *knowledge_tools(attempt)]
        return Opening(attempt.run.spec.agent(attempt.unit.name), tools, {k: v for k, v in parts.items() if v})

    async def execute(self, attempt: Attempt) -> Answer:
        agent = attempt.run.spec.agent(attempt.unit.name)
        attempt.prompt = await render(self.prompt or "", attempt.unit.variables)
        if not attempt.prompt.strip():
            raise TaskError("the prompt is empty once it is rendered.")
        if not (earlier := attempt.checkpoint):
            first_message = "\n\n".join([*await load_attachments(attempt, self.context), attempt.prompt])
            attempt.skills_loaded += [agent.skills[name].name for name in agent.preload_skills]
        submission = None if self.schema_ is None else Submission(self.schema_)
        tools = [*([submission.tool] if submission else []), *knowledge_tools(attempt)]
        session = await task_session(attempt, agent, tools)
        steps = session.observer if isinstance(session.observer, StepRecorder) else None

        async def ask(message: str | Unfinished) -> Answer:
            data = None
            if submission:
                text, data = await submission.ask(session, message, self.max_steps)
            elif not (text := (await session.turn(message, self.max_steps)).strip()):
                raise TaskError("the agent's reply was empty.")
            if steps and self.checks:  # they may take long
                await steps.save(Answer(text, data))
            return answer(text, data)

        def answer(text: str, data: Any) -> Answer:
            return Answer(text, data, revise, self.revisions - (steps.revisions if steps else 0))

        async def revise(problems: str) -> Answer:
            if steps:
                steps.revisions += 1
            return await ask(problems)

        if not (earlier and steps):
            return await ask(first_message)
        return (
            answer(attempt.answer.text, attempt.answer.data)
            if earlier.has_answered
            else await ask(Unfinished(steps.steps))
        )
