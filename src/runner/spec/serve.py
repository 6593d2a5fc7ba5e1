"""The `serve` key: settings of the HTTP bridge."""

from runner.spec.base import Spec


class Serve(Spec):
    allowed_origins: tuple[str, ...] = ()
