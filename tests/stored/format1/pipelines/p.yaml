tasks:
  note: {run: [sh, -c, printf kept > note.md], outputs: [note.md]}
  each: {for_each: [一, 二], prompt: "{{ item }}", plugins: none, scores: {done: {contains: done}}}
  crew: {team: solo, goal: Plan}
  ok: {approve: Go on?, needs: [note, each, crew]}
  show: {run: [cat, note.md], needs: [ok]}
