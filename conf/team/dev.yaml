description: An architect plans and reviews, a coder edits, and a cheap helper writes the commit message
leader: architect
members:
  architect:
    role: Reads the code, plans the change and reviews it.
    model: deepseek-reasoner
    persona: architect
    plugins: files
    sandbox: read-only
  coder:
    role: Changes the code, writes tests and runs them.
    persona: coder
    plugins: standard
    sandbox: workspace-write
  scribe:
    role: Writes the commit message from a description of the change.
    model: deepseek-chat
    persona: assistant
    plugins: files
    sandbox: read-only
    preload_skills: [commit-message]
