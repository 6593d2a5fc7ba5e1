description: Extract a document's facts, then draft a brief and have it reviewed until it is approved
inputs:
  document: pipelines/data/services/billing.md

tasks:
  extract:
    plugins: none
    context: "{{ inputs.document }}"
    prompt: List the facts that this document states, one to a line.

  write:
    until: data.approved
    max_rounds: 3
    with:
      facts: "{{ tasks.extract.text }}"
      last: "{{ previous.data }}"
    pipeline:
      inputs: {facts: "???", last: null}
      tasks:
        draft:
          plugins: none
          prompt: |
            Write a brief of three sentences from these facts.
            {{ inputs.facts }}
            {% if inputs.last %}
            Your last draft was: {{ inputs.last.brief }}
            The reviewer said: {{ inputs.last.comment }}
            {% endif %}
        review:
          plugins: none
          persona: critic
          prompt: |
            Approve this brief if it is clear and the facts bear it out. Otherwise say what must change.
            The facts: {{ inputs.facts }}
            The brief: {{ tasks.draft.text }}
          schema:
            type: object
            required: [approved, comment]
            properties: {approved: {type: boolean}, comment: {type: string}}
      returns:
        brief: "{{ tasks.draft.text }}"
        approved: "{{ tasks.review.data.approved }}"
        comment: "{{ tasks.review.data.comment }}"

returns:
  brief: "{{ tasks.write.data.brief }}"
