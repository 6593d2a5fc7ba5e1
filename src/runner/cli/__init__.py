"""Verbs, the progress display and exit codes."""

FAILED, BAD_USAGE, WAITING, INTERRUPTED = 1, 2, 3, 130
