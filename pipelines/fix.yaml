description: A code change with tests, in a private clone. It leaves changes.patch
inputs:
  repo: pipelines/data/shop
  change: total() ignores the quantity of each line. Fix it, and add a test in a new file.
workspace: {git: "{{ inputs.repo }}"}

tasks:
  code:
    prompt: "Make this change, and leave the tests passing: {{ inputs.change }}"
    checks:
      tests: {run: [python3, -m, unittest]}
    revisions: 2

  stat:
    needs: [code]
    sandbox: read-only
    run: [git, status, --short]

  message:
    plugins: files
    sandbox: read-only
    preload_skills: [commit-message]
    prompt: |
      Write the commit message for this change: {{ inputs.change }}
      Its author says: {{ tasks.code.text }}
      It touched:
      {{ tasks.stat.text }}
