description: A dataset evaluation. Ask each question, and score the answers
inputs:
  dataset: pipelines/data/questions.jsonl # JSONL, JSON or CSV with id, question and answer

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
      correct: {expr: data.answer | trim | lower == item.answer | string | lower}
