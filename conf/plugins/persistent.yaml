# A shell that keeps its folder and variables between calls, and the string-replace editor.
defaults: [standard, _self_]
rows:
  tool-bash: {disabled: true}
  terminal: {name: "@deepseek-ai/dsh-terminal"}
  terminal-bash: {name: "@deepseek-ai/dsh-terminal-bash", config: {timeoutMs: 300000}}
  persistent-bash: {name: "@deepseek-ai/dsh-tool-bash-persistent", config: {timeoutMs: 300000}}
  str-replace-editor: {name: "@deepseek-ai/dsh-tool-str-replace-editor"}
