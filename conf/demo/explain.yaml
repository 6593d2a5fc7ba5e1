write:
  - {tool: write, args: {file_path: explanation.md, content: "A scripted first draft on {{ inputs.topic }}.\n"}}
  - text: Wrote a first draft.
  - {tool: write, args: {file_path: explanation.md, content: "A scripted draft on {{ inputs.topic }}.\nFor example, a price changes.\n"}}
  - text: Added an example.
write.judge:
  - when: "'For example' not in messages[0]"
    tool: submit_result
    args: {reason: "Scripted: it has no example.", passed: false, score: 0.2}
  - tool: submit_result
    args: {reason: "Scripted: it has an example.", passed: true, score: 0.9}
title:
  - text: A scripted title
