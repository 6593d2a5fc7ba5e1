answer:
  - {when: "item.get('id') == 'letters'", text: "Answer: 3"}
  - text: "Answer: {{ item.answer | string }}"
