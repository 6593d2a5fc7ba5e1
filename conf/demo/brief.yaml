extract:
  - text: "{{ messages[0].splitlines()[1] }}"
write/draft:
  - text: "{{ 'In short: ' if inputs.last else '' }}{{ inputs.facts }}"
write/review:
  # Made up, so that one document needs a second round.
  - when: "'cards' in inputs.facts and not inputs.last"
    tool: submit_result
    args: {approved: false, comment: Start with the point (scripted).}
  - tool: submit_result
    args: {approved: true, comment: Clear (scripted).}
