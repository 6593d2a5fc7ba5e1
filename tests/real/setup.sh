#!/bin/sh
# Usage: setup.sh PYTHON FOLDER
# Puts llama.cpp and the model in the folder, unless they are there.
set -eu

python=$1
folder=$2
here=$(dirname "$0")
mkdir -p "$folder"
folder=$(cd "$folder" && pwd)

if [ ! -x "$folder/llama/bin/llama-server" ] && ! command -v llama-server >/dev/null; then
  conda=$(command -v micromamba || command -v mamba || command -v conda) || {
    echo "error: the real-model tests need llama.cpp. Put llama-server on PATH, or micromamba, mamba or conda to" \
      "install it, or set REAL_MODEL_URL to a running llama-server." >&2
    exit 1
  }
  "$conda" create --yes --quiet --prefix "$folder/llama" --override-channels -c conda-forge "llama.cpp=9222=cpu*"
fi

if [ ! -f "$folder/granite.gguf" ]; then
  "$python" -m venv "$folder/venv"
  "$folder/venv/bin/pip" install --quiet --constraint "$here/constraints.txt" gguf huggingface_hub ml_dtypes safetensors
  HF_HUB_DISABLE_TELEMETRY=1 "$folder/venv/bin/python" "$here/convert.py" "$folder/granite.gguf"
fi
