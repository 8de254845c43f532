"""Read revisions out of a git repository. Nothing here writes to it."""

import filecmp
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from flowtrain.errors import FlowtrainError
from flowtrain.paths import SOURCE_FOLDERS


@dataclass(frozen=True)
class Revision:
    name: str  # as typed
    commit: str | None  # None: the working tree
    subject: str

    @property
    def label(self) -> str:
        if self.commit is None:
            return self.name
        return self.commit[:9] if self.commit.startswith(self.name) else f"{self.name} ({self.commit[:9]})"


WORKING_TREE = Revision("the working tree", None, "")


class Repository:
    def __init__(self, folder: Path) -> None:
        """`folder` is anywhere in a checkout of flowtrain, which may itself be a folder of a repository."""
        if not folder.is_dir():
            raise FlowtrainError(f"{folder}: no such folder")
        self.root = folder = folder.resolve()
        try:
            self._top = Path(self._git("rev-parse", "--show-toplevel").removesuffix("\n"))
        except _GitError as error:
            raise FlowtrainError(
                f"{folder}: {error}\nRun this in a git clone of flowtrain, or name one with --repo DIR"
            ) from error
        within = (path for path in (folder, *folder.parents) if path.is_relative_to(self._top))
        self.root = next((path for path in within if _holds_flowtrain(path)), self._top)
        self._prefix = self._git("rev-parse", "--show-prefix").removesuffix("\n")

    def resolve(self, name: str) -> Revision:
        try:
            # In two steps, since a suffix would become part of a search such as ":/text".
            found = self._git("rev-parse", "--verify", "--quiet", "--end-of-options", name).strip()
            commit = self._git("rev-parse", "--verify", "--quiet", f"{found}^{{commit}}").strip()
            if commit.startswith("^"):
                raise _GitError
        except _GitError as error:
            is_shallow = self._git("rev-parse", "--is-shallow-repository").strip() == "true"
            advice = "; this clone is shallow, so try git fetch --unshallow" if is_shallow else ""
            raise FlowtrainError(f"{name}: no such revision in {self.root}{advice}") from error
        subject = self._git(
            "log", "-1", "--no-show-signature", "--encoding=UTF-8", "--format=%s", commit, "--"
        )
        return Revision(name, commit, subject.strip())

    def export(self, revision: Revision, target: Path) -> None:
        target.mkdir()
        try:
            if revision.commit is None:
                self._copy_working_tree(target)
            else:
                self._write_commit(revision.commit, target)
        except OSError as error:
            raise FlowtrainError(f"{revision.label} cannot be copied to {target}: {error}") from error

    def parents(self, commit: str) -> list[str]:
        return self._git("rev-parse", f"{commit}^@").split()

    def is_ancestor(self, commit: str, of: str) -> bool:
        return not self._git("rev-list", "-1", commit, f"^{of}", "--")

    def descendants(self, commit: str, up_to: str) -> set[str]:
        return set(self._git("rev-list", "--ancestry-path", up_to, f"^{commit}", "--").split())

    def merge_base(self, first: str, second: str) -> str | None:
        try:
            return self._git("merge-base", first, second).strip()
        except _GitError:  # unrelated histories
            return None

    def suspects(self, bad: str, good: list[str]) -> list[str]:
        """`bad` and its ancestors that no good commit has, those that halve the set best first."""
        lines = self._git("rev-list", "--bisect-all", bad, *(f"^{commit}" for commit in good), "--")
        return [line.split()[0] for line in lines.splitlines()]

    def source_identity(self, commit: str) -> str:
        """Equal for two commits whose code, configs and kernels are the same."""
        return self._git("ls-tree", commit, "--", *SOURCE_FOLDERS)

    def _write_commit(self, commit: str, target: Path) -> None:
        # Through an index of our own, and not `git archive`, which leaves out export-ignore files.
        index = target.with_name(f"{target.name}.index")
        git_dir = self._git("rev-parse", "--absolute-git-dir").removesuffix("\n")
        options = ["--git-dir", git_dir, "--work-tree", str(target)]
        for setting in ("splitIndex=false", "sparseCheckout=false", "fsmonitor=", f"hooksPath={os.devnull}"):
            options += ["-c", f"core.{setting}"]
        try:
            self._git(*options, "read-tree", f"{commit}:{self._prefix}", index=index)
            self._git(*options, "checkout-index", "--all", index=index)
        finally:
            index.unlink(missing_ok=True)

    def _copy_working_tree(self, target: Path) -> None:
        """Tracked files, and all that is in the source folders. Other files may be data or runs."""
        for folder in SOURCE_FOLDERS:
            if (self.root / folder).is_dir():
                ignore = shutil.ignore_patterns("__pycache__", ".#*")  # an editor's lock is a dead link
                shutil.copytree(self.root / folder, target / folder, ignore=ignore)
        for name in filter(None, self._git("ls-files", "-z").split("\0")):
            source, copy = self.root / name, target / name
            if (source.is_file() or source.is_symlink()) and not os.path.lexists(copy):
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(source, copy, follow_symlinks=False)

    def _git(self, *arguments: str, index: Path | None = None) -> str:
        environment = os.environ | ({"GIT_INDEX_FILE": str(index)} if index else {})
        try:
            result = subprocess.run(
                ["git", *arguments], cwd=self.root, env=environment, capture_output=True, check=False
            )
        except OSError as error:
            raise FlowtrainError(f"git cannot be run: {error.strerror}; install it") from error
        if result.returncode:
            raise _GitError(result.stderr.decode(errors="replace").strip().removeprefix("fatal: "))
        return os.fsdecode(result.stdout)


class _GitError(FlowtrainError):
    pass


def _holds_flowtrain(folder: Path) -> bool:
    return (folder / "flowtrain" / "__init__.py").is_file()


def changed_files(first: Path, second: Path) -> list[str]:
    """Between two exports."""
    names = {
        path.relative_to(root).as_posix()
        for root in (first, second)
        for path in root.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    filecmp.clear_cache()
    _, different, one_sided = filecmp.cmpfiles(first, second, names, shallow=False)
    return sorted([*different, *one_sided])
