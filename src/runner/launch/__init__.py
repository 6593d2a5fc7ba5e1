"""Starts and resumes runs. Every way into the product goes through `Runner`."""
