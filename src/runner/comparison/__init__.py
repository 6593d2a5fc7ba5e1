"""Compares the arms of a sweep: statistics, verdicts and reports."""
