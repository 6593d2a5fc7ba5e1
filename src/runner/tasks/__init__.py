"""The kinds of task. Each is a subclass of `spec.task.Task`, and is imported when a pipeline uses it."""

# The key that marks a kind -> its class, then any of its keys in which `${` is plain text and not Hydra's.
KINDS: dict[str, tuple[str, ...]] = {
    "prompt": ("prompt:PromptTask", "prompt"),
    "prompt_file": ("prompt:PromptTask",),
    "run": ("command:CommandTask", "run"),
    "call": ("call:CallTask",),
    "approve": ("approval:ApprovalTask", "approve"),
    "pipeline": ("pipeline:PipelineTask",),
    "team": ("team.task:TeamTask", "goal"),
}
