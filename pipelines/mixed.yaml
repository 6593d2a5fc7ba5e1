description: Three agents at once, each with its own provider, persona, skills and sandbox
inputs:
  repo: pipelines/data/shop
files:
  code: "{{ inputs.repo }}"

tasks:
  audit:
    agent: auditor
    prompt: Read code/ and name its worst bug.

  test:
    model: glm
    persona: analyst
    skills: [report-style]
    sandbox: workspace-write
    prompt: Run the tests in code/, and write the results to tests.md.
    outputs: [tests.md]

  brief:
    model: anthropic
    persona: executive
    skills: [commit-message]
    plugins: files # with no shell, since nothing confines it
    sandbox: danger-full-access
    prompt: Write a commit message that would introduce code/.
