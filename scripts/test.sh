#!/usr/bin/env bash
# Set up on first use, then run the tests. Usage: scripts/test.sh [pytest's arguments]
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/.."
scripts/setup.sh test
if [[ $# == 0 ]]; then
    # Three at a time, since they often wait, and each on one thread.
    # Where a test asks for more, idle ones must sleep and not spin.
    export OMP_NUM_THREADS=1 OMP_WAIT_POLICY=PASSIVE
    # One that hangs prints each thread's stack and fails, and the others go on.
    set -- -n 3 --dist worksteal -o faulthandler_timeout=180 -o faulthandler_exit_on_timeout=true
fi
exec .venv/bin/python -m pytest "$@"
