"""A named project: what its runs and sessions share."""

from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import field_validator

from runner.spec.base import Names, Spec


class NamedProject(Spec):
    # Where `ask` writes. By default, workspace/NAME.
    workspace: str | None = None
    knowledge: Names = ()
    # By default, the machine's.
    timezone: str | None = None

    @field_validator("timezone")
    @classmethod
    def _is_known(cls, name: str | None) -> str | None:
        return name and check_zone(name)


def check_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise ValueError(f"'{name}' is not a time zone. Use a name such as Asia/Shanghai or UTC.") from error
    return name
