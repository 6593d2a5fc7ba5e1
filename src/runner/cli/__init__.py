"""Verbs, the progress display and exit codes."""
