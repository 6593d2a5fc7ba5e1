description: Coding exercises, scored by tests that the agent never sees
inputs:
  exercises: pipelines/data/exercises # a folder for each, with start/ for the agent and tests/ for the score

tasks:
  solve:
    for_each: {glob: "{{ inputs.exercises }}/*/"}
    max_failures: 100%
    files: {".": "{{ item.path }}/start"}
    prompt: Read README.md and solution.py. Then change solution.py so that it does what README.md says.
    outputs: [solution.py]
    max_steps: 30
    timeout: 10m
    scores:
      passed:
        # A solution that never ends has failed. Left to the task's timeout, it would be unscored.
        run: [timeout, "30", python3, -m, unittest]
        score_from: exit
        keep: [solution.py]
        files: {".": "{{ item.path }}/tests"}
