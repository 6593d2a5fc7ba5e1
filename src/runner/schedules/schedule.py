"""Reads conf/schedule/NAME.yaml."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from runner.chat.question import question
from runner.config.build import Builder
from runner.config.compose import Composer
from runner.config.overrides import Override, quote
from runner.errors import UserError, error_context, unknown
from runner.graph.templates import is_template, render
from runner.launch.command import Command
from runner.schedules.when import When, parse_when
from runner.spec.base import digest, validate
from runner.spec.run import Job
from runner.spec.schedule import ScheduleFile
from runner.store.named_sessions import NamedSession
from runner.times import zone_of
from runner.workers import run_blocking
from runner.yamlfile import read_yaml

SWEEP_FLAGS = ("-m", "--multirun")


@dataclass(frozen=True)
class Schedule:
    name: str
    path: Path
    file: ScheduleFile
    when: When
    overrides: tuple[str, ...]
    sweep: bool
    # The named project that its runs belong to.
    project: str | None

    @property
    def zone_name(self) -> str:
        zone = self.when.zone
        return zone.key if isinstance(zone, ZoneInfo) else f"local ({datetime.now(zone):%Z})"

    @property
    def rule(self) -> str:
        """A digest that changes when the moments that it runs at do."""
        return digest([self.when.once, self.when.crons, getattr(self.when.zone, "key", None), self.file.enabled])

    @property
    def session(self) -> str:
        return f"schedule/{self.name}"

    def template_values(self, due: float) -> dict[str, str]:
        """Return the values that an occurrence's templates see as `scheduled`."""
        local = datetime.fromtimestamp(due, self.when.zone)
        return {"name": self.name, "date": f"{local:%Y-%m-%d}", "time": f"{local:%H:%M}", "timezone": self.zone_name}

    def arguments(self, due: float) -> list[str]:
        """Return the overrides with their inputs rendered. Any other `{{ }}` is the pipeline's own."""
        variables = {"scheduled": self.template_values(due)}
        return [
            f"{each.prefix}{each.key}={run_blocking(render(each.text or '', variables))}"
            if each.key.partition(".")[0] == "inputs" and is_template(each.text or "")
            else str(each)
            for each in map(Override.parse, self.overrides)
        ]

    def command(self, builder: Builder, due: float) -> Command:
        """Build the pipeline's command. As overrides, `scheduled` reaches `${...}`, MLflow's params and a resume."""
        written = {**self.template_values(due), "name": quote(self.name)}
        values = [f"+scheduled.{key}={value}" for key, value in written.items()]
        return Command.of(builder, [*values, *self.arguments(due)], multirun=self.sweep)

    def question(self, composer: Composer, due: float) -> Job:
        """Build the prompt's job, outside any conversation."""
        return question(composer, self.message(due), NamedSession(name=self.session, overrides=self.arguments(due)))

    def check(self, composer: Composer, due: float) -> None:
        """Raise UserError for a mistake in what it would run."""
        if self.file.prompt:
            self.question(composer, due)
        else:
            self.command(Builder(composer.project, composer, dry=True), due)

    def message(self, due: float) -> str:
        """Render the prompt with its due time, so that a late occurrence does not take today for its day."""
        values, local = self.template_values(due), datetime.fromtimestamp(due, self.when.zone)
        prompt = run_blocking(render(self.file.prompt or "", {"scheduled": values})).strip()
        return f"{prompt}\n\n(Scheduled for {local:%A} {values['date']} {values['time']}, {self.zone_name} time.)"


def load_schedule(composer: Composer, name: str, extra: Sequence[str] = ()) -> Schedule:
    path = composer.file("schedule", name) if name in composer.options("schedule") else None
    if path is None:
        raise UserError(unknown("schedule", name, composer.options("schedule")))
    label = composer.project.display_path(path)
    file = validate(ScheduleFile, read_yaml(path) or {}, label)
    with error_context(label):
        written = [argument for entry in file.overrides for argument in _as_arguments(entry)]
        overrides = [*(each for each in written if each not in SWEEP_FLAGS), *extra]
        sweep = any(each in SWEEP_FLAGS for each in written)
        if file.prompt and (sweep or any(Override.parse(each).key == "pipeline" for each in overrides)):
            raise UserError("a `prompt` is one question, so it takes no pipeline and no -m. Remove one or the other.")
        # Only what decides the project: the rest may be a sweep, which has no one config.
        relevant = [each for each in overrides if re.match(r"(project|experiment)\b", Override.parse(each).key)]
        config = composer.compose(relevant)
        zone = ZoneInfo(file.timezone) if file.timezone else zone_of(config.settings().project)
        with error_context("when"):
            when = parse_when(file.when, zone)
        schedule = Schedule(name, path, file, when, tuple(overrides), sweep, config.choices.get("project"))
        schedule.arguments(0), schedule.message(0)  # a mistake in a template shows now
    return schedule


def load_schedules(composer: Composer) -> tuple[list[Schedule], dict[str, str]]:
    """Return the schedules that can be read, and what is wrong with each of the others."""
    schedules, problems = [], {}
    for name in composer.options("schedule"):
        try:
            schedules.append(load_schedule(composer, name))
        except UserError as error:
            problems[name] = str(error)
    return schedules, problems


def _as_arguments(entry: str | dict[str, Any], prefix: str = "") -> Iterator[str]:
    if isinstance(entry, str):
        yield entry
        return
    for key, value in entry.items():
        nested = value if isinstance(value, dict) else f"{prefix}{key}={quote(value)}"
        yield from _as_arguments(nested, f"{prefix}{key}.")
