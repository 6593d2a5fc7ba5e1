"""What a question brings along as `context`."""

from runner.config.compose import Config
from runner.spec.attachment import Attachment


def context_for(message: str, config: Config) -> list[Attachment]:
    """In the pipeline of a turn, the question is `{{ inputs.message }}`."""
    return []
