# The root of the config. A project sets its own defaults in conf/config.yaml.
defaults:
  - pipeline: report
  - model: deepseek-chat
  - persona: assistant
  - plugins: standard
  - sandbox: workspace-write
  - executor: local
  - agent: null
  - project: null
  - _self_
  - config

inputs: {}

hydra:
  help:
    app_name: dsh-runner
    template: |
      Runs graphs of agent tasks on DeepSeek Harness, and tracks them in MLflow.

        dsh-runner pipeline=report model=demo              run a pipeline; demo needs no key
        dsh-runner -m persona=analyst,critic repeats=3     run a sweep
        dsh-runner VERB --help

      Verbs:
      ${hydra.help.footer}

      Config groups, chosen with GROUP=NAME:
      $APP_CONFIG_GROUPS
      Other keys: inputs.NAME  repeats  concurrency  cache  budget.{tokens,usd,time}  objective  skill_paths  mlflow.{uri,experiment}
      Flags: -m  --json  --cfg job  --info  --version  --hydra-help
