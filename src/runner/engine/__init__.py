"""Executes runs and journals what happens."""
