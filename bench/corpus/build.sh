#!/usr/bin/env bash
# Builds the 24-model benchmark corpus in OUT_DIR, and the 15 workloads in OUT_DIR/workloads.
# Takes about 5 minutes and 10 GB.
# The exporters' environments stay in ENV_DIR, apart from the project's own.
set -euo pipefail
out=${1:?usage: build.sh OUT_DIR [ENV_DIR]}
envs=${2:-$out/.envs}
here=$(dirname "$0")

if [[ ! -f $envs/ready ]]; then
  python3 -m venv "$envs/torch"
  "$envs/torch/bin/pip" install -q torch==2.14.1 torchvision==0.29.1 timm==1.0.32 transformers==5.27.1 \
    diffusers==0.44.0 onnx onnxscript onnxruntime
  python3 -m venv "$envs/keras"
  "$envs/keras/bin/pip" install -q tensorflow-cpu==2.22.1 tf-keras==2.22.0 tf2onnx==1.17.0
  touch "$envs/ready"
fi

"$envs/torch/bin/python" "$here/fetch.py" "$out"
"$envs/torch/bin/python" "$here/export_torch.py" "$out"
"$envs/torch/bin/python" "$here/export_workloads.py" "$out/workloads"
"$envs/torch/bin/python" "$here/quantize.py" "$out/workloads"
TF_USE_LEGACY_KERAS=1 "$envs/keras/bin/python" "$here/export_keras.py" "$out"
