"""Write a test set's estimates as its benchmark's server wants them."""

import logging
import shlex
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from tqdm import tqdm

from flowtrain.atomic import check_writable, replacing
from flowtrain.data.datasets import Dataset
from flowtrain.data.io.flow_files import write_flow
from flowtrain.data.io.flow_formats import KITTI_LARGEST
from flowtrain.evaluation.estimates import Predictor, finite_flow
from flowtrain.outputs import claim_file

log = logging.getLogger(__name__)


class Submission:
    def __init__(self, dataset: Dataset, output: Path) -> None:
        self.dataset, self.pairs = dataset, dataset.stored.files
        self._benchmark = dataset.name.partition("_")[0]  # Sintel's two passes make one submission.
        self.folder = output / self._benchmark
        has_packing_tool = self._benchmark in ("sintel", "spring")
        self.archive = None if has_packing_tool else output / f"{self._benchmark}.zip"

    def check_free(self, overwrite: bool) -> None:
        paths = [self.folder / pair.flow for pair in self.pairs] + ([self.archive] if self.archive else [])
        for path in paths:
            claim_file(path, overwrite)
        check_writable(paths[0])

    def write(self, predict: Predictor) -> None:
        for pair in tqdm(self.pairs, unit="pair", leave=False, disable=None):
            flow = finite_flow(predict, *pair.read_frames(), pair.name)
            if pair.flow.suffix == ".png" and abs(flow).max() > KITTI_LARGEST:
                log.warning("the flow of %s is cut to 512 px, the most that KITTI's format holds", pair.name)
                flow = flow.clip(-KITTI_LARGEST, KITTI_LARGEST)
            write_flow(self.folder / pair.flow, flow)
        if self.archive:
            with replacing(self.archive) as scratch, ZipFile(scratch, "w", ZIP_DEFLATED) as file:
                for pair in self.pairs:
                    file.write(self.folder / pair.flow, pair.flow.as_posix())

    def next_step(self) -> str:
        if self.archive:
            return f"upload {self.archive}"
        if self._benchmark == "spring":
            return f"pack it with Spring's tool: flow_subsampling {shlex.quote(str(self.folder))}"
        paths = self.folder / "clean", self.folder / "final", self.folder.parent / "sintel.lzma"
        return f"pack both passes with Sintel's tool: bundler {shlex.join(map(str, paths))}"
