description: Turn a CSV of evaluation results into report.md
inputs:
  data: pipelines/data/eval_results.csv # a made-up sample
  topic: "" # what the report is about
  language: "" # by default the topic's, or else the data's
  group_by: "" # the column that names what is compared; by default it is found
  lower_is_better: [] # measures to rank lowest first, where their titles do not show it
files:
  results.csv: "{{ inputs.data }}"

tasks:
  stats:
    call: pipelines.evalstats:summarise
    with:
      file: results.csv
      group_by: "{{ inputs.group_by }}"
      name: "{{ inputs.data }}"
      lower_is_better: "{{ inputs.lower_is_better }}"
    outputs: [stats.md]

  findings:
    plugins: none
    prompt: |
      These statistics summarise evaluation results. `margin` is half the width of a 95% interval.
      {% if inputs.topic %}The topic is: {{ inputs.topic }}{% endif %}

      {{ tasks.stats.data.tables }}
      What are the findings? Say which groups lead on which measures, by how much, and where a breakdown changes
      the picture. In a ranking, name the entries that cannot be told from the leader. Use only these figures. At most
      250 words.

  risks:
    plugins: none
    prompt: |
      These statistics summarise evaluation results. `margin` is half the width of a 95% interval.
      {% if inputs.topic %}The topic is: {{ inputs.topic }}{% endif %}

      {{ tasks.stats.data.tables }}
      How could they mislead? Look at sample sizes, overlapping intervals, missing values, uneven coverage and
      trade-offs between measures, and at what the statistics say was assumed or not used. Say what to test next. Use
      only these figures. At most 250 words.

  write:
    plugins: files
    skills: [report-style]
    prompt: |
      Load the skill report-style, then write report.md from the material below.
      {% if inputs.topic %}The topic is: {{ inputs.topic }}{% endif %}
      Write the report, and your reply, in
      {%- if inputs.language %} this language: {{ inputs.language }}.
      {%- elif inputs.topic %} the language that the topic is written in.
      {%- else %} the language of the column names and labels in the statistics.{% endif %}
      For a ranking, show the leading entries and say how many there are in all. Name those that are marked
      `near leader`, and do not call the leader better than them. Without margins, say that the order may be chance.
      Put what the statistics say was assumed under Caveats.
      Then reply with the report's conclusion, in two sentences.

      <statistics>
      {{ tasks.stats.data.tables }}</statistics>
      <findings>
      {{ tasks.findings.text }}
      </findings>
      <risks>
      {{ tasks.risks.text }}
      </risks>
    outputs: [report.md]
    checks:
      written: {file: report.md}
    revisions: 1
    scores:
      figures:
        call: pipelines.reportcheck:figures
        with:
          file: report.md
          tables: "{{ tasks.stats.data.tables }}"
          measures: "{{ tasks.stats.data.measures }}"
          topic: "{{ inputs.topic }}"
      better:
        file: report.md
        prefer: Which report would a reader trust and act on sooner? Weigh true figures, a clear conclusion and honest caveats, not length.
