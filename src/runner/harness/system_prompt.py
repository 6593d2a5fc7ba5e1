"""What a model is told beside its persona and prompt: only what belongs to the tools that it has."""

from typing import Any

from runner.harness.path_aliases import skill_alias
from runner.harness.sandbox import PATH_ARGUMENTS
from runner.spec.agent import Agent

MAX_DESCRIPTION_CHARS = 500
# The harness sends these as user messages after the prompt, where no prefix cache covers them.
MUTED_CONTEXTS = ["working-directory:current", "sandbox:policy", "approval:policy"]
MUTED_SOURCES = ["skill-catalog"]
# A message from this source wakes the agent and is logged, and the model never sees it.
UNSENT_SOURCE = "dsh-runner"
# They ask a person for more rights, and a run has nobody to ask.
HIDDEN_PARAMETERS = {
    tool: ["sandbox_permissions", "justification"] for tool in ("bash", "write", "edit", "str_replace_editor")
}
# They only say to prefer a tool to the shell.
SHELL_SECTIONS = ["tool:bash", "tool:read", "tool:glob", "tool:grep"]
SKILLS = "Skills hold instructions. If the task names one or clearly matches it, load it first with the skill tool."
# Both tools would list files in an order that differs from run to run.
SEARCH_OPTIONS = {"glob": ["--sort=path"], "grep": ["--sort=path"]}
GLOB = "Find files whose paths match a glob pattern, including hidden and ignored files. Returns up to 100, sorted."


def persona_text(agent: Agent) -> str:
    preloaded = [
        f'<skill name="{name}" folder="{skill_alias(name)}">\n{agent.skills[name].body}\n</skill>'
        for name in agent.preload_skills
    ]
    return "\n\n".join([agent.persona.prompt.strip(), *preloaded])


def skill_descriptions(agent: Agent) -> dict[str, str]:
    """Describe the skills that the agent may load."""
    return {
        name: skill.description if name == skill.name else f"({skill.name}) {skill.description}"
        for name, skill in agent.skills.items()
        if name not in agent.preload_skills
    }


def prompt_options(agent: Agent) -> dict[str, Any]:
    """Return the options of the adapter's `open` command that decide the system prompt and the tools' descriptions."""
    listed = [f"- {name}: {text[:MAX_DESCRIPTION_CHARS]}" for name, text in skill_descriptions(agent).items()]
    sections = {
        **dict.fromkeys(["harness:identity", *([] if agent.plugins.has_shell else SHELL_SECTIONS)], ""),
        "runner:files": _about_files(agent),
        "runner:skills": "\n".join([SKILLS, *listed]) if listed else "",
    }
    return {
        "persona": persona_text(agent),
        "sections": [{"name": name, "order": 1, "text": text} for name, text in sections.items()],
        "mutedContexts": MUTED_CONTEXTS,
        "mutedSources": MUTED_SOURCES,
        "unsentSource": UNSENT_SOURCE,
        "hiddenParameters": HIDDEN_PARAMETERS,
        "searchOptions": SEARCH_OPTIONS,
        "definitions": {"glob": {"description": GLOB}},
    }


def _about_files(agent: Agent) -> str:
    if not agent.plugins.has_shell and PATH_ARGUMENTS.keys().isdisjoint(agent.plugins.tools or ()):
        return ""
    rights = " You cannot change files." if agent.sandbox.mode == "read-only" else ""
    network = " Commands have no network." if agent.plugins.has_shell and agent.sandbox.network == "none" else ""
    return f"Use paths relative to your working folder.{rights}{network}"
