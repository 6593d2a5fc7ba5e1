"""Takes jobs, one or many, from specs to tracked results."""
