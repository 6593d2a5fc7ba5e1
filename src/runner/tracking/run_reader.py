"""What the uploads of a run know of it. While the run goes on, each upload reads only what is new."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property

from runner.spec.run import RunSpec
from runner.store.folder import RunFolder
from runner.store.follower import Follower
from runner.store.records import Result, RunRecord
from runner.tracking.charges import Charge, charge_of


class RunReader:
    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.starts = 0
        self.charges: dict[str, list[Charge]] = defaultdict(list)
        self._follower = Follower(folder)
        self._changed: dict[str, None] = {}

    @cached_property
    def spec(self) -> RunSpec | None:
        return self.folder.spec() if self._follower.state.record.runs is None else None

    def read(self) -> RunRecord:
        """Return the run as it is now."""
        was_open = self.starts and self._follower.state.record.is_open
        for event in self._follower.catch_up():
            if event["type"] == "started":
                self.starts += 1
                self.__dict__.pop("spec", None)  # a resume may have changed it
            elif event["type"] == "spent":
                self.charges[event["unit"]].append(charge_of(event))
            elif event["type"] in ("result", "scored"):
                self._changed[event.get("result", event)["unit"]] = None
        record = self._follower.state.record
        # Otherwise the journal may have lost its end, or its process.
        is_whole = self.starts and self.folder.is_live if record.is_open else was_open
        return self.folder.add_tracking(record) if is_whole else self.folder.read()

    def parts(self, record: RunRecord) -> Mapping[str, Result]:
        """Return the results that others are made of, by unit."""
        if record.is_open:
            return self._follower.state.results
        return {part.unit: part for task in record.tasks.values() for part in task.parts}

    def take_finished(self) -> list[Result]:
        """Return the results that have got their last score since the last call."""
        results, units, self._changed = self._follower.state.results, self._changed, {}
        changed = (results[unit] for unit in units if unit in results and not results[unit].is_part)
        return [each for each in changed if each.status == "succeeded" and not each.unscored]
