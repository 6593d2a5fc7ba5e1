"""Hydra in, frozen specs out."""
