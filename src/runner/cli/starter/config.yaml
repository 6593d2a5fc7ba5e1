# This project's defaults. The command line overrides them.
pipeline: hello
# model: deepseek-reasoner
# budget: {usd: 2, time: 30m}
# skill_paths: [~/.cursor/skills]
