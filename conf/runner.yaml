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
