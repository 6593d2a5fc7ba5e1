"""A named project: what its runs and sessions share."""

from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from pydantic import AfterValidator

from runner.spec.base import Names, Spec


def _known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        city = name.strip().rpartition("/")[2].replace(" ", "_").lower()
        meant = sorted(zone for zone in available_timezones() if zone.rpartition("/")[2].lower() == city)
        advice = f"Did you mean '{meant[0]}'?" if meant else "Use a name such as Asia/Shanghai or UTC."
        raise ValueError(f"'{name}' is not a time zone. {advice}") from error
    return name


ZoneName = Annotated[str, AfterValidator(_known_zone)]


class NamedProject(Spec):
    description: str = ""
    # Where `ask` writes. By default, workspace/NAME.
    workspace: str | None = None
    knowledge: Names = ()
    # By default, the machine's.
    timezone: ZoneName | None = None
