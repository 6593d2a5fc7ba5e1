"""Talking to one agent: single questions and persistent sessions. Each turn is an ordinary run."""
