"""Runs the members of a team. The rules are in `runner.team`."""
