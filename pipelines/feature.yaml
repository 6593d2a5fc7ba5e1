description: A team adds a feature in a private clone, then the tests run. It leaves changes.patch
inputs:
  repo: pipelines/data/shop
  feature: Add discounted(cents, percent) to cart.py. It rounds down, and refuses a percent outside 0 to 100.
  test_command: python3 -m unittest
workspace: {git: "{{ inputs.repo }}"}

tasks:
  build:
    team: dev
    goal: |
      Add this feature to the repository in the working directory, with tests: {{ inputs.feature }}
      The tests run with `{{ inputs.test_command }}`. Commit nothing.
      Once you have reviewed the code, have the commit message written. Your final answer is that message alone.
    checks:
      tests: {run: [sh, -c, "{{ inputs.test_command }}"]}
    revisions: 2
