# Answers `judge` checks and scores. It follows no sweep: change it with agents.judge.model=NAME.
model: deepseek-chat
persona: judge
plugins: files
sandbox: read-only
skills: []
