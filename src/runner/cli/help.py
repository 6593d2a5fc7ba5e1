"""`--help`. Hydra's own takes seconds to list the groups."""

from runner.config.layout import group_names, option_names
from runner.project_dir import ProjectDir

HELP = """\
Runs graphs of agent tasks on DeepSeek Harness, and tracks them in MLflow.

  dsh-runner pipeline=report model=demo              run a pipeline; demo needs no key
  dsh-runner -m persona=analyst,critic repeats=3     run a sweep
  dsh-runner VERB --help

Verbs:
{verbs}

Config groups, chosen with GROUP=NAME:
{groups}

Other keys: inputs.NAME  repeats  concurrency  cache  budget.tokens  budget.usd  budget.time  objective  skill_paths
            mlflow.uri  mlflow.experiment
Flags: -m  --json  --cfg job  --info  --version  --hydra-help"""
# Folders under conf/ whose files are named elsewhere than on the command line.
HIDDEN_GROUPS = {"demo", "knowledge", "mcp", "schedule", "team"}


def help_text(project: ProjectDir, verbs: dict[str, str]) -> str:
    groups = sorted({group for root in project.roots for group in group_names(root)} - HIDDEN_GROUPS)
    options = {group: {name for root in project.roots for name in option_names(root, group)} for group in groups}
    return HELP.format(
        verbs="\n".join(f"  {verb:<9} {what}" for verb, what in verbs.items()),
        groups="\n".join(f"  {group}: {', '.join(sorted(names))}" for group, names in options.items() if names),
    )
