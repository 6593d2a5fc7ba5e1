"""`skill_loaded`: the agent loaded this skill."""

from runner.engine.checks import Work
from runner.spec.agent import harness_name
from runner.spec.task import Check, Uses
from runner.store.records import Verdict


class SkillLoadedCheck(Check):
    unsupported_keys = ("file", "files", "keep")

    skill_loaded: str

    @property
    def uses(self) -> Uses:
        return Uses(skill=self.skill_loaded)

    async def evaluate(self, work: Work) -> Verdict:
        name, loaded = harness_name(await work.render_wanted(self.skill_loaded)), work.attempt.skills_loaded
        return Verdict.of(name in map(harness_name, loaded), f"load the skill '{name}' and follow it")
