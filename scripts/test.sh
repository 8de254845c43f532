#!/usr/bin/env bash
# Set up on first use, then run the tests. Usage: scripts/test.sh [pytest's arguments]
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/.."
scripts/setup.sh test
if [[ $# == 0 ]]; then
    # Three at a time, since they often wait, and each on one thread.
    # Where a test asks for more, idle ones must sleep and not spin.
    export OMP_NUM_THREADS=1 OMP_WAIT_POLICY=PASSIVE
    set -- -n 3 --dist worksteal
fi
exec .venv/bin/python -m pytest "$@"
