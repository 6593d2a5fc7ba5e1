"""What outlives a run: a project's todos, its schedules and its daily summary."""
