each: [{text: "{{ item }} done"}]
crew.boss:
  - {tool: team_create_task, args: {title: Think, owner: boss}}
  - {tool: team_update_task, args: {task_id: t1, status: completed}}
  - text: Planned.
