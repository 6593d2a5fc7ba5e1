findings:
  - text: |
      {% for measure, groups in tasks.stats.data.measures.items() -%}
      {% set ranked = groups.items() | rejectattr('1.mean', 'none') | sort(attribute='1.rank' if tasks.stats.data.ranked else '1.mean') -%}
      {% if tasks.stats.data.ranked -%}
      - {{ ranked[0][0] }} ranks first on {{ measure }} ({{ '%.4g' % ranked[0][1].mean }})
      {%- for near in [ranked[1:] | selectattr('1.near_leader') | list | length] if near %}, and {{ near }} more cannot be told from it{% endfor %}.
      {% else -%}
      - {{ measure }} is highest for {{ ranked[-1][0] }} ({{ '%.3g' % ranked[-1][1].mean }}) and lowest for {{ ranked[0][0] }} ({{ '%.3g' % ranked[0][1].mean }}).
      {% endif -%}
      {% endfor %}
risks:
  - text: The figures rest on {{ tasks.stats.data.rows }} rows. Treat a gap inside the margins as no gap.
write:
  - {tool: skill, args: {name: report-style}}
  - tool: write
    args:
      file_path: report.md
      content: |
        # {{ inputs.topic or "Evaluation results" }}

        > Scripted by model=demo, as the persona `{{ persona }}`. The figures are computed; no model wrote the words.

        ## Summary

        {{ tasks.findings.text }}

        ## Results

        {{ tasks.stats.data.tables }}
        ## Caveats

        {{ tasks.risks.text }}
  - text: "Wrote report.md (scripted).\n{{ tasks.findings.text }}"
