#!/usr/bin/env bash
# Installs the pinned versions on a node or into an image. The pinned torch needs a driver for CUDA 13, and has no
# V100 kernels. For a V100 or an older driver, --v100 takes the last torch that was built for CUDA 12.6.
set -euo pipefail
cd "$(dirname "$0")/.."
case "$*" in
  "") pip install --no-cache-dir -c constraints.txt . ;;
  --v100)
    constraints=$(mktemp)
    trap 'rm "$constraints"' EXIT
    sed 's/^torch==.*/torch==2.14.1/; s/^torchvision==.*/torchvision==0.29.1/' constraints.txt >"$constraints"
    # PyTorch's index has only some versions of torch's dependencies, so those come from PyPI, with everything else.
    pip install --no-cache-dir -c "$constraints" --no-deps torch torchvision \
      --index-url "${TORCH_INDEX_URL:-https://download.pytorch.org/whl/cu126}"
    pip install --no-cache-dir -c "$constraints" .
    ;;
  *) echo "Usage: install.sh [--v100]" >&2 && exit 2 ;;
esac
