"""The files and commands of a page of the manual, so that tests run what the reader would."""

import re
import shlex

from tests.helpers import ROOT


def save_files(page, folder):
    """Those that the page introduces with "Save this as `NAME`:"."""
    text = (ROOT / "docs" / page).read_text()
    for name, content in re.findall(r"(?s)Save (?:this|it) as\s+`(\S+)`:\s+```\w+\n(.*?)```", text):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)


def commands(page):
    """Each as the arguments after `flowtrain`."""
    lines = re.findall(r"(?m)^(?:\$ )?flowtrain (train .*)$", (ROOT / "docs" / page).read_text())
    return [shlex.split(line) for line in lines]
