"""Both sides run at once, so their ranks must not meet at the port that the command or the script names."""

from __future__ import annotations

import functools
import os
import re
import sys
from typing import Any

_OPTION = re.compile(r"--(master[-_]port|rdzv[-_]endpoint|main_process_port)(=|$)")


def keep_apart(port: int) -> None:
    """Call it when torch has just been imported, which is before a launcher reads its arguments."""
    for place, word in enumerate(sys.argv):
        if found := _OPTION.match(word):
            value = place if found[2] else min(place + 1, len(sys.argv) - 1)
            sys.argv[value] = _with_port(sys.argv[value], port)
    distributed = sys.modules["torch"].distributed
    if not distributed.is_available() or "TORCHELASTIC_RUN_ID" in os.environ:  # torchrun has chosen already
        return
    join = distributed.init_process_group

    @functools.wraps(join)
    def init_process_group(
        backend: Any = None, init_method: str | None = None, *rest: Any, **more: Any
    ) -> Any:
        if "MASTER_PORT" in os.environ:
            os.environ["MASTER_PORT"] = str(port)
        if init_method and init_method.startswith("tcp://"):
            init_method = _with_port(init_method, port)
        return join(backend, init_method, *rest, **more)

    distributed.init_process_group = init_process_group


def _with_port(address: str, port: int) -> str:
    return re.sub(r"(^|[=:])\d+(?=$|\?)", rf"\g<1>{port}", address, count=1)
