"""Read revisions out of a git repository. Nothing here writes to it."""

import os
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from flowtrain.errors import FlowtrainError
from flowtrain.paths import SOURCE_FOLDERS

_SUBMODULE = "160000"  # its mode in a tree


@dataclass(frozen=True)
class Revision:
    name: str  # as the user typed it
    commit: str | None  # None for the working tree
    subject: str

    @property
    def label(self) -> str:
        if self.commit is None:
            return self.name
        return self.commit[:9] if self.commit.startswith(self.name) else f"{self.name} ({self.commit[:9]})"


WORKING_TREE = Revision("the working tree", None, "")


class Project:
    """A plain folder, which has only a working tree, and no file that git tracks or ignores."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise FlowtrainError(f"{folder}: no such folder")
        self.root = self.folder = folder.resolve()  # the command runs in `folder`
        self.ignored: list[str] = []

    def export(self, revision: Revision, target: Path) -> None:
        """Writes the tracked files into an empty folder."""

    def untracked(self) -> list[str]:
        """The files and folders that git neither tracks nor ignores."""
        return [entry.name for entry in self.root.iterdir()]

    def is_tracked(self, path: Path) -> bool:
        return False


class Repository(Project):
    def __init__(self, folder: Path, is_flowtrain: bool) -> None:
        """`folder` is anywhere in it. With `is_flowtrain`, the root is the folder that holds flowtrain."""
        super().__init__(folder)
        try:
            self.root = top = Path(self._git("rev-parse", "--show-toplevel"))
        except GitError as error:
            raise GitError(
                f"{self.folder}: {error}\nRun this in your project's git clone, or name that with --repo DIR"
            ) from error
        within = (path for path in (self.folder, *self.folder.parents) if path.is_relative_to(top))
        self.root = next((path for path in within if is_flowtrain and holds_flowtrain(path)), top)
        self._prefix = self._git("rev-parse", "--show-prefix")
        self._source_folders = SOURCE_FOLDERS if is_flowtrain else ()
        self.ignored = self._others("--ignored")
        self._tracked = set(self._list("ls-files", "-z"))

    def resolve(self, name: str) -> Revision:
        try:
            # In two steps, since a suffix would become part of a search such as ":/text".
            found = self._git("rev-parse", "--verify", "--quiet", "--end-of-options", name)
            commit = self._git("rev-parse", "--verify", "--quiet", f"{found}^{{commit}}")
            if commit.startswith("^"):
                raise GitError
        except GitError as error:
            is_shallow = self._git("rev-parse", "--is-shallow-repository") == "true"
            advice = "; this clone is shallow, so try git fetch --unshallow" if is_shallow else ""
            raise FlowtrainError(f"{name}: no such revision in {self.root}{advice}") from error
        options = "--no-show-signature", "--encoding=UTF-8", "--format=%s"
        return Revision(name, commit, self._git("log", "-1", *options, commit, "--").strip())

    def export(self, revision: Revision, target: Path) -> None:
        if revision.commit is None:
            self._copy_working_tree(target)
        else:
            self._write_commit(revision.commit, target)
        self._lend_history(revision.commit, target)

    def untracked(self) -> list[str]:
        return self._others()

    def is_tracked(self, path: Path) -> bool:
        return path.relative_to(self.root).as_posix() in self._tracked

    def commits(self, after: Revision, up_to: Revision, *options: str) -> list[str]:
        """The hashes of `git rev-list OPTIONS AFTER..UP_TO`."""
        return self._git("rev-list", *options, f"{after.commit}..{up_to.commit}", "--").split()

    def parents(self, revision: Revision) -> list[Revision]:
        return [self.resolve(commit) for commit in self._git("rev-parse", f"{revision.commit}^@").split()]

    def is_ancestor(self, revision: Revision, of: Revision) -> bool:
        return not self.commits(of, revision, "-1")

    def merge_base(self, first: Revision, second: Revision) -> str | None:
        with suppress(GitError):  # the histories may be unrelated
            return self._git("merge-base", str(first.commit), str(second.commit))
        return None

    def suspects(self, bad: Revision, good: list[Revision]) -> list[str]:
        """`bad` and its ancestors that no good commit has. Those that halve the set best come first."""
        lines = self._git(
            "rev-list", "--bisect-all", str(bad.commit), *(f"^{one.commit}" for one in good), "--"
        )
        return [line.split()[0] for line in lines.splitlines()]

    def sources(self, revision: Revision) -> tuple[str, ...]:
        """The names and hashes of its files. Two commits that differ only in documents have the same."""
        entries = self._list("ls-tree", "-r", "-z", str(revision.commit), "--", *self._source_folders)
        return tuple(entry for entry in entries if not entry.endswith((".md", ".rst")))

    def _write_commit(self, commit: str, target: Path) -> None:
        # Through an index of our own, and not `git archive`, which leaves out export-ignore files.
        index = target / ".git" / "index"
        index.parent.mkdir()
        git_dir = self._git("rev-parse", "--absolute-git-dir")
        options = ["--git-dir", git_dir, "--work-tree", str(target)]
        for setting in ("splitIndex=false", "sparseCheckout=false", "fsmonitor=", f"hooksPath={os.devnull}"):
            options += ["-c", f"core.{setting}"]
        self._git(*options, "read-tree", f"{commit}:{self._prefix}", index=index)
        self._git(*options, "checkout-index", "--all", index=index)
        for entry in self._list("ls-tree", "-r", "-z", commit):
            about, _, name = entry.partition("\t")
            if about.startswith(_SUBMODULE) and (self.root / name / ".git").exists():
                inner = Repository(self.root / name, is_flowtrain=False)
                inner.export(inner.resolve(about.split()[2]), target / name)

    def _copy_working_tree(self, target: Path) -> None:
        for name in self._list("ls-files", "-z", "--recurse-submodules"):
            source, copy = self.root / name, target / name
            if (source.is_file() or source.is_symlink()) and not os.path.lexists(copy):
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(source, copy, follow_symlinks=False)

    def _lend_history(self, commit: str | None, target: Path) -> None:
        """Many scripts log `git rev-parse HEAD`. The copy gets a repository that reads the user's objects."""
        folder = target / ".git"
        with suppress(GitError):  # there may be no commit yet
            objects = self.root / self._git("rev-parse", "--git-path", "objects")
            head = commit or self._git("rev-parse", "--verify", "HEAD")
            for name in ("refs", "objects/info"):
                (folder / name).mkdir(parents=True)
            (folder / "objects/info/alternates").write_bytes(os.fsencode(objects))
            (folder / "HEAD").write_text(f"{head}\n")

    def _others(self, *options: str) -> list[str]:
        names = self._list("ls-files", "-z", "--others", "--exclude-standard", "--directory", *options)
        return [name.removesuffix("/") for name in names]

    def _list(self, *arguments: str) -> list[str]:
        return list(filter(None, self._git(*arguments).split("\0")))

    def _git(self, *arguments: str, index: Path | None = None) -> str:
        environment = os.environ | ({"GIT_INDEX_FILE": str(index)} if index else {})
        try:
            result = subprocess.run(["git", *arguments], cwd=self.root, env=environment, capture_output=True)
        except OSError as error:
            raise GitError(f"git cannot be run: {error.strerror}; install it") from error
        if result.returncode:
            raise GitError(result.stderr.decode(errors="replace").strip().removeprefix("fatal: "))
        return os.fsdecode(result.stdout).removesuffix("\n")


class GitError(FlowtrainError):
    """git failed, or cannot be run."""


def holds_flowtrain(folder: Path) -> bool:
    return (folder / "flowtrain" / "__init__.py").is_file()
