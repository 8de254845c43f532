#!/usr/bin/env bash
# Build spatial-correlation-sampler for the CPU, to test and time flowtrain against it. It takes a minute or two.
# Usage: scripts/build_sampler.sh FOLDER      Then put FOLDER on PYTHONPATH. PYTHON chooses another Python than .venv's.
set -euo pipefail

target="${1:?usage: scripts/build_sampler.sh FOLDER}"
python="${PYTHON:-$(dirname "${BASH_SOURCE[0]}")/../.venv/bin/python}"
work="$(mktemp -d)"
trap 'rm -rf "$work"' EXIT

# Without CUDA, pip fails at the package's setup.py. By then it has unpacked the source, which is all we need.
TMPDIR="$work" "$python" -m pip install --dry-run --ignore-installed --no-clean --no-deps --no-build-isolation \
    --no-cache-dir spatial-correlation-sampler==0.5.0 >"$work/log" 2>&1 || true
source="$(echo "$work"/pip-install-*/spatial*)"
if [[ ! -f "$source/setup.py" ]]; then
    cat "$work/log" >&2
    exit 2
fi

sed -i.old 's/^CPU_ONLY = False/CPU_ONLY = True/' "$source/setup.py"
sed -i.old '/#include <c10\/cuda/d' "$source/Correlation_Module/correlation_sampler.cpp" # not in a CPU-only torch
"$python" -m pip install --no-deps --no-build-isolation --no-cache-dir --upgrade --target "$target" "$source"
