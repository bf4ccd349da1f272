#!/bin/sh
# `make gpu-check`: finds or makes an environment, and runs gpu_check.py in it. An installed torch is never replaced.
set -eu

if ! nvidia-smi --list-gpus 2>/dev/null | grep -q '^GPU'; then
  echo "No GPU: nvidia-smi lists none, so nothing was installed or checked. See docs/gpu.md." >&2
  exit 1
fi

sees_gpu() { "$1" -c "import sys, torch; sys.exit(not torch.cuda.is_available())" 2>/dev/null; }

python=.venv/bin/python
if ! sees_gpu $python && sees_gpu "${PYTHON:=python3}"; then
  python=$PYTHON # the user's own environment, into which nothing is installed
elif ! torch=$($python -c "import importlib.metadata as m; print(m.version('torch'))" 2>/dev/null); then
  make --always-make .venv/.all
elif ! $python -c "import accelerate, pytest" 2>/dev/null; then
  $python -m pip install --quiet "torch==$torch" --editable ".[benchmark,test]"
fi
exec "$python" benchmark/gpu_check.py
