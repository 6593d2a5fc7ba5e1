description: A write-and-review loop. A judge sends the draft back until it passes
inputs:
  topic: why a cache needs an expiry time

tasks:
  write:
    plugins: files
    prompt: Write explanation.md, which explains to a newcomer in under 200 words {{ inputs.topic }}.
    outputs: [explanation.md]
    checks:
      short: {file: explanation.md, expr: text | wordcount < 200}
      concrete: {file: explanation.md, judge: It has a concrete example that a newcomer could follow.}
    revisions: 2
    scores:
      clarity: {file: explanation.md, judge: A newcomer could repeat the point after one reading.}

  title:
    session: write # the same conversation goes on
    plugins: files
    prompt: Reply with a title for it, and nothing else.
