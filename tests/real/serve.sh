#!/bin/sh
# Usage: serve.sh FOLDER PORT
# Serves the model that setup.sh put in the folder. LLAMA_ARG_THREADS gives it more than one thread.
set -eu

PATH=$1/llama/bin:$PATH
# Threads that wait for each other are slower than one when the cores are shared.
export LLAMA_ARG_THREADS="${LLAMA_ARG_THREADS:-1}"
# A reply depends on which tokens were cached. With one slot and no other cache, only the last request decides that.
exec llama-server --model "$1/granite.gguf" --alias granite --host 127.0.0.1 --port "$2" --offline --no-webui \
  --jinja --ctx-size 16384 --parallel 1 --cache-ram 0 --flash-attn on --repeat-penalty 1.15 --temp 0 --seed 0
