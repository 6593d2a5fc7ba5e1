list:
  - {tool: glob, args: {pattern: "notes/*.md"}}
  - tool: submit_result
    args: {names: "{{ result.replace('notes/', '').replace('.md', '').split() | sort }}"}
review:
  - {tool: read, args: {file_path: "notes/{{ item }}.md"}}
  - text: "Scripted review, quoting the notes: {{ result.split('1: ')[1].splitlines()[0] }}"
rank:
  - tool: write
    args:
      file_path: risks.md
      content: "{% for review in tasks.review.results %}{{ loop.index }}. {{ review.item }}. {{ review.text }}\n{% endfor %}"
  - text: Wrote risks.md (scripted).
