description: A dataset evaluation. Ask each question, and score the answers
inputs:
  dataset: pipelines/data/questions.jsonl # JSONL, JSON or CSV with id, question and answer
  kind: text # how answers are compared: text, number or choice

tasks:
  answer:
    for_each: {file: "{{ inputs.dataset }}"}
    max_failures: 20%
    plugins: none
    prompt: "{{ item.question }}"
    schema:
      type: object
      required: [answer]
      properties:
        answer: {type: string, description: "The answer alone, with no units or explanation"}
    scores:
      correct:
        # As a string, so that an answer such as [1, 2] is one answer and not two accepted ones.
        match: "{{ none if item.answer is none else item.answer | string }}"
        value: data.answer
        as: ${inputs.kind}
