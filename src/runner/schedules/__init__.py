"""Runs pipelines and prompts by the clock."""
