"""Pure functions over a pipeline: templates, order and validation."""
