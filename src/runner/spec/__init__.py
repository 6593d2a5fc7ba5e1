"""Frozen, serialisable descriptions of a run."""
