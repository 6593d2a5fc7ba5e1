"""Sizes past which input is refused. docs/limits.md lists them."""

MB = 1024 * 1024

CONFIG_BYTES = 5 * MB
YAML_NODES = 200_000
YAML_DEPTH = 50
VALUE_DEPTH = 30
DATA_BYTES = 200 * MB
DATA_LINES = 2_000_000
DATA_CELLS = 20_000_000
# The parts of an Office file together.
UNPACKED_BYTES = 200 * MB
CONTEXT_BYTES = 2 * MB
PROMPT_CHARS = 4_000_000
OUTPUT_BYTES = 16 * MB
TASKS = 5_000
PIPELINE_DEPTH = 8
ROUNDS = 1_000
ITEMS = 100_000
JOBS = 10_000
FOLDER_FILES = 200_000
FOLDER_BYTES = 50 * 1024 * MB
FOLDER_DEPTH = 100
# What is stored of an attempt's files, if only a score could still read them.
SCRATCH_BYTES = 100 * MB
DATA_DEPTH = 100
WORKER_SECONDS = 10
WORKER_BYTES = 256 * MB
