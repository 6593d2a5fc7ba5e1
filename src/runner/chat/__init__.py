"""Talking to one agent: single questions and lasting sessions. Each turn is an ordinary run."""
