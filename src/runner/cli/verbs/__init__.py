"""One module for each verb: `add_arguments(parser)` and `main(project, options)`."""
