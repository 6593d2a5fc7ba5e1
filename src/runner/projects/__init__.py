"""The todos and the daily summary of a named project."""
