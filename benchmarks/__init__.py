"""Times dsh-runner and its peers. Run `python -m benchmarks --help`."""
