# Adds subagents, a todo list and the web. web_search always calls DeepSeek, whatever the model.
defaults: [standard, _self_]
env: [DEEPSEEK_API_KEY]
rows:
  session-persistence-jsonl: {}
  session-query-sqlite: {}
  subagent: {}
  subagent-spawn-in-process: {}
  subagent-fork-in-process: {}
  tool-subagent: {}
  tool-subagent-fork: {}
  tool-subagent-control: {}
  tool-todo: {}
  web: {}
  web-search-deepseek: {}
  web-deepseek-api: {}
  web-fetch-http: {}
  tool-web: {}
