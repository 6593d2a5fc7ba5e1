"""The HTTP bridge: turns and pipelines for chat pages and other programs, on one warm engine."""
