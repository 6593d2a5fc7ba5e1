"""One module for each verb: `arguments(parser)` and `main(project, options)`."""
