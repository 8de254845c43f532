"""The files as the script sees them: the real ones, with the diverted ones laid over them."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress

_MOST_LINKS = 40  # as in Linux, which then reports the loop itself


class Overlay:
    """A covered path, with all below it, lives in a shadow folder. All processes of one run share this."""

    def __init__(self, folder: str) -> None:
        self._shadow, self._list = f"{folder}/diverted", f"{folder}/covered"
        self._covered: dict[str, set[str]] = {}  # by folder
        self._bytes_read = 0
        self.names = {"diverted", ".."}  # a path that holds none of these leads to no covered one
        open(self._list, "a").close()

    def is_empty(self) -> bool:
        self._catch_up()
        return not self._covered

    def might_cover(self, path: str) -> bool:
        """A quick test, which spares nearly every read the resolving of its path."""
        return not self.is_empty() and not self.names.isdisjoint(path.split("/"))

    def covers(self, path: str) -> bool:
        self._catch_up()
        while path != "/":
            path, name = os.path.split(path)
            if name in self._covered.get(path, ()):
                return True
        return False

    def cover(self, path: str) -> None:
        os.makedirs(self._shadow + os.path.dirname(path), exist_ok=True)
        with open(self._list, "ab") as file:
            file.write(os.fsencode(path) + b"\0")

    def place_of(self, path: str) -> str:
        return self._shadow + path if self.covers(path) else path

    def changes(self, folder: str) -> bool:
        return self.covers(folder) or folder in self._covered

    def listing(self, folder: str) -> list[str]:
        if self.covers(folder):
            return os.listdir(self._shadow + folder)
        covered = sorted(self._covered.get(folder, ()))
        present = [name for name in covered if os.path.lexists(self._shadow + os.path.join(folder, name))]
        return [name for name in os.listdir(folder) if name not in covered] + present

    def forget(self, folder: str) -> None:
        """Drops the shadow of a folder that was removed or moved, which only held its diverted files."""
        shutil.rmtree(self._shadow + folder, ignore_errors=True)

    def resolve(self, path: str, follow: bool = True) -> str:
        """Like `os.path.realpath`, but through diverted links too, and never into the shadow."""
        ahead = (path if os.path.isabs(path) else f"{os.getcwd()}/{path}").split("/")
        done, links = "/", 0
        while ahead:
            here = os.path.normpath(os.path.join(done, ahead.pop(0)))
            place = self.place_of(here)
            if (follow or any(ahead)) and links < _MOST_LINKS and os.path.islink(place):
                link, links = os.readlink(place), links + 1
                ahead, done = link.split("/") + ahead, "/" if os.path.isabs(link) else done
            else:
                done = "/" if here == self._shadow else here
        return done

    def _catch_up(self) -> None:
        with suppress(FileNotFoundError):  # the run is being cleared away
            if os.stat(self._list).st_size > self._bytes_read:
                with open(self._list, "rb") as file:
                    file.seek(start := self._bytes_read)
                    whole, end, _ = file.read().rpartition(b"\0")
                for path in filter(None, os.fsdecode(whole).split("\0")):
                    folder, name = os.path.split(path)
                    self._covered.setdefault(folder, set()).add(name)
                    self.names.add(name)
                self._bytes_read = start + len(whole + end)
