#!/usr/bin/env bash
# Set up on first use, then run the tests. Usage: scripts/test.sh [pytest's arguments]
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/.."
scripts/setup.sh test
exec .venv/bin/python -m pytest "$@"
