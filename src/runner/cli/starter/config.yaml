# This project's defaults. The command line overrides them.
defaults:
  - _self_
  - override pipeline: hello
  # - override model: deepseek-reasoner

# budget: {usd: 2, time: 30m}
# skill_paths: [~/.cursor/skills]
