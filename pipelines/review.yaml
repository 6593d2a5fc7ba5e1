description: A fan-out with a join. Review each service, then rank them
inputs:
  notes: pipelines/data/services
files:
  notes: "{{ inputs.notes }}"

tasks:
  list:
    plugins: files
    prompt: The folder notes/ has one file per service. Hand in the services' names, without the file endings.
    schema:
      type: object
      required: [names]
      properties:
        names: {type: array, items: {type: string}, minItems: 1}

  review:
    for_each: tasks.list.data.names
    plugins: files
    persona: critic
    prompt: Read the notes on {{ item }} in notes/, and give its worst operational risk in three lines.

  rank:
    plugins: files
    prompt: |
      Write risks.md, which ranks these services by risk with one line of reason each.
      {% for review in tasks.review.results %}
      {{ review.item }}: {{ review.text }}
      {% endfor %}
    outputs: [risks.md]
