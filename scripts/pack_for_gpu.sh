#!/usr/bin/env bash
# Pack the last commit, its history and the packages that it needs, for a GPU host with no network.
# Usage: scripts/pack_for_gpu.sh FOLDER [PACKAGE ...]
# With no PACKAGE it takes them all, with torch and CuPy for CUDA 13, for this machine's Python and platform.
# For a host that has most of them, name just those that it lacks.
# On the host, FOLDER/check_gpu.sh takes the arguments of scripts/check_gpu.py.
set -euo pipefail

root="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
if [[ $# == 0 || $1 == -* ]]; then
    sed -n '2,6s/^# //p' "${BASH_SOURCE[0]}" >&2
    exit 2
fi
if [[ -e $1 ]]; then
    echo "error: $1 exists; choose a new folder" >&2
    exit 2
fi
if ! git -C "$root" diff --quiet HEAD; then
    echo "warning: uncommitted changes are not packed" >&2
fi
mkdir -p "$1"
pack="$(cd "$1" && pwd)"
shift

git -C "$root" bundle create --quiet "$pack/flowtrain.bundle" HEAD
if [[ $# == 0 ]]; then set -- "$root[cuda13]"; else set -- --no-deps "$@"; fi
# Not `pip download`: one of Hydra's packages has no wheel, and building it takes a network.
"${PYTHON:-python3}" -m pip wheel --constraint "$root/scripts/constraints.txt" --wheel-dir "$pack/wheels" "$@"
rm -f "$pack"/wheels/flowtrain-*.whl

cat >"$pack/check_gpu.sh" <<'END'
#!/usr/bin/env bash
# Unpacks flowtrain and its packages beside this file, once, and runs scripts/check_gpu.py. Needs git.
set -euo pipefail
pack="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"
python="${PYTHON:-python3}"
if [[ ! -e $pack/unpacked ]]; then
    [[ -d $pack/checkout ]] || git -c advice.detachedHead=false clone --quiet "$pack/flowtrain.bundle" "$pack/checkout"
    "$python" -m pip install --quiet --no-index --no-deps --upgrade --target "$pack/site" "$pack"/wheels/*.whl
    touch "$pack/unpacked"
fi
PYTHONPATH="$pack/site${PYTHONPATH:+:$PYTHONPATH}" exec "$python" "$pack/checkout/scripts/check_gpu.py" "$@"
END
chmod +x "$pack/check_gpu.sh"
echo "Copy $pack to the host, and run its check_gpu.sh --json gpu.json"
