"""The Cordis rows that turn the stock `sdk` profile into a lean and quiet runtime."""

from pathlib import Path
from typing import Any

from runner.errors import UserError
from runner.spec.agent import Plugins

Rows = list[dict[str, Any]]

# These send the session log, the plugin list or telemetry out, or take files and settings of the host in.
PRIVACY_ROWS = """
session-log-deepseek plugin-package-inventory-deepseek deepseek-llm-api-extensions session-telemetry-otel otel
agent-instructions skill-filesystem credentials settings config-editor authorization deepseek-account
llm-deepseek-account remote-access web web-search-deepseek web-deepseek-api web-fetch-http tool-web
""".split()  # noqa: SIM905
# A plugin set turns on what it needs of these. Each costs time at start-up, and most at every step.
OPTIONAL_ROWS = """
plugin-manager typert typert-loader typert-gateway session-title user-questions agent-default-model jobs tool-jobs
session-persistence-jsonl session-checkpoint-policy session-query-sqlite storage storage-json storage-domain
session-projection-cache commands command-feedback command-goal command-compact goal goal-round-driver tool-goal
plan-mode subagent subagent-spawn-in-process subagent-fork-in-process tool-subagent tool-subagent-fork
tool-subagent-control tool-subagent-list-agents ptc-runtime workflow-ptc tool-workflow tool-todo mcp-resources
""".split()  # noqa: SIM905
# The runner does the work of these, so a plugin set may not touch them.
REPLACED = ["sdk-jsonrpc-server", "permission", "llm-retry", "tool-working-directory"]
MANAGED = {
    **dict.fromkeys(REPLACED, "the runner"),
    **dict.fromkeys(["llm-deepseek", "llm-pi-ai"], "the `model` group"),
    **dict.fromkeys(["sandbox", "sandbox-policy", "bash-sandbox", "fs-sandbox", "approval"], "the `sandbox` group"),
    "skill-filesystem": "`skills` and `skill_paths`",
}
DEFAULT_CONFIG: dict[str, dict[str, Any]] = {
    # A command that outlives its call would wake the model after the task has ended.
    "tool-bash": {"enableRunInBackground": False, "promoteOnTimeout": False},
    "tool-fs": {"readImage": False},
    "approval": {"policy": "never"},
}


def base_rows(adapter: Path, spill: Path) -> Rows:
    return [
        *({"id": row, "disabled": True} for row in (*PRIVACY_ROWS, *OPTIONAL_ROWS, *REPLACED)),
        *({"id": row, "config": config} for row, config in DEFAULT_CONFIG.items()),
        {"id": "spill-local", "config": {"root": str(spill), "cleanupPeriodDays": 0}},
        {"insert": [{"id": "dsh-runner-adapter", "name": str(adapter), "inject": ["sdkAppStartup", "loader"]}]},
    ]


def plugin_rows(plugins: Plugins, profile: Path) -> Rows:
    """Return a plugin set's rows. One with a `name` is new; any other patches and enables a stock row."""
    rows: Rows = []
    for row_id, row in plugins.rows.items():
        if row_id in MANAGED:
            raise UserError(f"rows.{row_id}: this row is set by {MANAGED[row_id]}. Remove it.")
        fields = {"id": row_id, **row.plain(), "disabled": row.disabled}
        if row.config is not None:
            fields["config"] = {**DEFAULT_CONFIG.get(row_id, {}), **row.config}
        if row.name and row.name.startswith("./"):
            fields["name"] = str(profile / row.name)
        rows.append({"insert": [fields]} if row.name else fields)
    return rows
