#!/usr/bin/env bash
# Set up on first use, then train. Usage: scripts/train.sh [key=value ...]
set -euo pipefail

root="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
"$root/scripts/setup.sh"
exec "$root/.venv/bin/python" -m flowtrain train "$@"
