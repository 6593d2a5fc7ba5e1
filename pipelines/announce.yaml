description: A branch and an approval. Urgent news waits for a person
inputs:
  news: The payment service will be down for an hour tonight.

tasks:
  triage:
    plugins: none
    prompt: "Will this news disrupt customers within a day? {{ inputs.news }}"
    schema: {type: object, required: [urgent], properties: {urgent: {type: boolean}}}

  draft:
    plugins: none
    prompt: "Write a two-sentence notice to customers: {{ inputs.news }}"

  sign-off:
    when: tasks.triage.data.urgent
    approve: "Send this now?\n{{ tasks.draft.text }}"

  # A join: it runs whether sign-off was approved or skipped.
  publish:
    needs: [sign-off]
    run: [sh, -c, 'printf "%s\n" "$1" > notice.txt', sh, "{{ tasks.draft.text }}"]
    outputs: [notice.txt]
