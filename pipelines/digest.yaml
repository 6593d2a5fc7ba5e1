description: Take each document through extract, draft and review until it is approved, then summarise them all
inputs:
  documents: pipelines/data/services/*.md

tasks:
  brief:
    for_each: {glob: "{{ inputs.documents }}"}
    pipeline: brief
    with: {document: "{{ item.path }}"}

  summarise:
    plugins: files
    prompt: |
      Write digest.md, which sums up these briefs for a reader with two minutes.
      {% for brief in tasks.brief.results %}
      {{ brief.key }}: {{ brief.data.brief }}
      {% endfor %}
    outputs: [digest.md]
