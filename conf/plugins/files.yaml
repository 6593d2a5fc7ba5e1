# No shell.
defaults: [standard, _self_]
tools: [read, write, edit, glob, grep, skill]
