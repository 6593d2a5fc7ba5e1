description: A dataset evaluation. Ask each question, and score the answers
inputs:
  dataset: pipelines/data/questions.jsonl # JSONL, JSON or CSV with id, question and answer
  kind: text # how answers are compared: text, number or choice

tasks:
  answer:
    for_each: {file: "{{ inputs.dataset }}"}
    max_failures: 20%
    plugins: none
    prompt: |-
      End your reply with a line "Answer: " and the answer alone, with no units.

      {{ item.question }}
    scores:
      correct:
        # As a string, so that an answer such as [1, 2] is one answer and not two accepted ones.
        match: "{{ none if item.answer is none else item.answer | string }}"
        value: data.answer if data else text # with a `schema`, the answer is handed in as data
        as: ${inputs.kind}
