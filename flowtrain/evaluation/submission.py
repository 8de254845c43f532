"""Write a test set's estimates as its benchmark's server wants them."""

import logging
import shlex
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from flowtrain.atomic import check_writable, replacing
from flowtrain.data.datasets import Dataset
from flowtrain.data.io.flow_files import write_flow
from flowtrain.data.io.flow_formats import KITTI_LARGEST
from flowtrain.data.layouts.pair_files import PairFiles, StoredPairs
from flowtrain.evaluation.estimates import Predictor, finite_flow
from flowtrain.outputs import claim_file

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Submission:
    dataset: Dataset
    output: Path

    @property
    def pairs(self) -> list[PairFiles]:
        assert isinstance(self.dataset.pairs, StoredPairs)
        return self.dataset.pairs.files

    @property
    def folder(self) -> Path:
        return self.output / self._benchmark  # Sintel's passes share one

    @property
    def archive(self) -> Path | None:
        """Sintel and Spring have packing tools of their own."""
        return None if self._benchmark in ("sintel", "spring") else self.output / f"{self._benchmark}.zip"

    @property
    def _benchmark(self) -> str:
        return self.dataset.name.partition("_")[0]

    def check_free(self, overwrite: bool) -> None:
        paths = [self.folder / pair.flow for pair in self.pairs] + ([self.archive] if self.archive else [])
        for path in paths:
            claim_file(path, overwrite)
        check_writable(paths[0])

    def write(self, predict: Predictor, pairs: Iterable[PairFiles]) -> None:
        """`pairs` are this submission's, perhaps through a progress bar."""
        for pair in pairs:
            flow = finite_flow(predict, *pair.read_frames(), pair.name)
            if pair.flow.suffix == ".png" and abs(flow).max() > KITTI_LARGEST:
                log.warning("the flow of %s is cut to 512 px, the most that KITTI's format holds", pair.name)
                flow = flow.clip(-KITTI_LARGEST, KITTI_LARGEST)
            write_flow(self.folder / pair.flow, flow)
        if self.archive:
            with (
                replacing(self.archive) as scratch,
                zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED) as file,
            ):
                for pair in self.pairs:
                    file.write(self.folder / pair.flow, pair.flow.as_posix())

    def next_step(self) -> str:
        if self.archive:
            return f"upload {self.archive}"
        if self._benchmark == "spring":
            return f"pack it with Spring's tool: flow_subsampling {shlex.quote(str(self.folder))}"
        paths = self.folder / "clean", self.folder / "final", self.output / "sintel.lzma"
        return f"pack both passes with Sintel's tool: bundler {shlex.join(map(str, paths))}"
