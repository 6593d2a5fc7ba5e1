summarise:
  - tool: write
    args:
      file_path: digest.md
      content: |
        # Digest (scripted)
        {% for brief in tasks.brief.results %}
        - {{ brief.key }}: {{ brief.data.brief }}
        {%- endfor %}
  - text: I wrote digest.md (scripted).
