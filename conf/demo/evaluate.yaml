answer:
  - {when: "item.get('id') == 'letters'", tool: submit_result, args: {answer: "3"}}
  - {tool: submit_result, args: {answer: "{{ item.answer | string }}"}}
