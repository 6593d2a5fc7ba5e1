summarise:
  - tool: submit_result
    args:
      summary: |
        Scripted by model=demo, which only lists the day's entries.
        {% for entry in tasks.collect.data.entries %}
        - {{ entry.time }} {{ entry.get('user', entry.from).split() | join(' ') | truncate(100, true) }}
        {%- endfor %}
      todos:
        - text: >-
            {% set last = tasks.collect.data.entries[-1] -%}
            Follow up: {{ last.get('user', last.from).split() | join(' ') | truncate(100, true) }}
          entry: "{{ tasks.collect.data.entries | length }}"
