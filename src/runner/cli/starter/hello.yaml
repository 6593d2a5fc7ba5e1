# yaml-language-server: $schema=pipeline.schema.json
#
# With no key:   dsh-runner pipeline=hello model=demo
# For real:      dsh-runner pipeline=hello inputs.topic="tea in Yunnan"
# Compare:       dsh-runner -m pipeline=hello persona=analyst,critic
description: Outline a topic, then write a note on it

# Defaults. Write "???" for an input that must be given.
inputs:
  topic: repeatable experiments

# Files and folders to copy into every task's workspace, as NAME: PATH.
files: {}

tasks:
  outline:
    plugins: none # no tools
    prompt: List the three things that a newcomer should know about {{ inputs.topic }}.

  write:
    plugins: files # read and write files, with no shell
    # Using a task's result makes this one wait for it.
    prompt: |
      Write note.md, a short note on {{ inputs.topic }} that follows this outline:
      {{ tasks.outline.text }}
    # The task fails unless it writes these. They are kept with the run.
    outputs: [note.md]
