"""Check that ground truth describes its frames' motion, and has no other sign, order or scale.

DIS measures the motion of a few pairs. It is often wrong itself, so it counts only at textured pixels where
it agrees with its own backward flow. There, the stored flow is contradicted if it differs from DIS and also
matches the frames clearly worse.
"""

import logging
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from flowtrain.data.datasets import Dataset
from flowtrain.data.dis import dis_flow
from flowtrain.data.layouts.convention import Convention, warp_errors
from flowtrain.data.layouts.pair_files import PairFiles, StoredPairs
from flowtrain.data.own.pairs import OwnPairs
from flowtrain.data.sample import Sample, spread_over
from flowtrain.errors import ConventionError, FlowtrainError

_PAIRS = 6
_LONGEST_SIDE = 1280  # larger frames are shrunk, for speed
_FEWEST_PIXELS = 200
_LEAST_MOTION = 0.3  # pixels
_LEAST_MARKER = 500  # A smaller value is not suspected of marking unknown flow.
_DECIMAL_FACTORS = (0.1, 10, 0.05, 20, 100, 0.01, 1000, 0.001)
Array = NDArray[Any]
log = logging.getLogger(__name__)


class _OwnItem(NamedTuple):
    """Stands in for a pair's files, which the user's own data set does not tell."""

    flow: str  # the item, as errors name it


_Source = PairFiles | _OwnItem


class _Remedy(NamedTuple):
    """A change that would make the flow fit, on top of how it is read. The default means that none does."""

    swaps: bool = False
    scale: tuple[float, float] | None = None
    unknown: float | None = None

    def applied(self, stored: Array) -> Array:
        return (stored[:, ::-1] if self.swaps else stored) * (self.scale or 1)


@dataclass(frozen=True)
class _Evidence:
    """One pair's flow, with a row (u, v) for each pixel at which DIS is trusted and sees motion."""

    pair: _Source
    stored: Array
    measured: Array  # by DIS
    matches_worse: Array  # true where the stored flow matches the frames worse than DIS's does
    size: tuple[int, int]  # width, height

    def agrees(self, flow: Array) -> Array:
        limit = np.maximum(_LEAST_MOTION, 0.15 * np.linalg.norm(self.measured, axis=1))
        return np.linalg.norm(flow - self.measured, axis=1) < limit

    def judge(self, remedy: _Remedy) -> int:
        """Return 1 if this pair speaks for the remedy, -1 if against, and 0 if it cannot tell."""
        before = self.agrees(self.stored)
        is_contradicted = self.matches_worse & ~before
        if remedy.unknown == 0:
            is_zero = ~self.stored.any(1)
            is_sparse = 0.3 < is_zero.mean() < 1 and before[~is_zero].mean() > 0.5
            return 1 if is_sparse and is_contradicted[is_zero].mean() > 0.5 else -1
        if remedy.scale is None:
            return 1 if before.mean() < 0.05 and is_contradicted.mean() > 0.7 else -1
        after = self.agrees(remedy.applied(self.stored))
        gained, lost = (after & is_contradicted).mean(), (before & ~after).mean()
        return 1 if gained > 0.1 and gained > 10 * lost else -1 if lost > 0.02 else 0


def require_fitting_flow(dataset: Dataset) -> None:
    """Raise if most of a few pairs clearly do not fit. A whole official download is taken as it is."""
    pairs, evidence = dataset.pairs, []
    if not isinstance(pairs, StoredPairs | OwnPairs) or len(pairs) == dataset.official_pairs:
        return
    for pair, sample in _read_some(pairs):
        if (marker := _marker(sample)) is not None:
            raise _error(pair, _Remedy(unknown=marker))
        with suppress(cv2.error):  # DIS refuses some very narrow frames
            evidence += _gather(pair, sample)
    remedies = Counter(remedy for one in evidence for remedy in _fitted(one))
    for remedy in (*(one for one, _ in remedies.most_common()), _Remedy(unknown=0), _Remedy()):
        verdicts = [one.judge(remedy) for one in evidence]
        if sum(verdicts) > 0 and remedy == _Remedy() and isinstance(pairs, OwnPairs):
            # No slip explains it, and a researcher's labels may be noisy on purpose.
            log.warning("%s: its flow does not fit its frames", evidence[verdicts.index(1)].pair.flow)
        elif sum(verdicts) > 0:
            raise _error(evidence[verdicts.index(1)].pair, remedy)
        if remedy.scale and verdicts.count(1) > 1:
            wrong, right = (evidence[verdicts.index(verdict)].pair for verdict in (1, -1))
            raise ConventionError(
                f"{wrong.flow}: seems to have another sign, order or scale than {right.flow}, which fits its "
                "frames. Store them all alike. If they are right as they are, set {_off_switch(wrong)}"
            )


def _read_some(pairs: StoredPairs | OwnPairs) -> Iterator[tuple[_Source, Sample]]:
    for index in spread_over(len(pairs), _PAIRS):
        try:
            sample = pairs[index]
        except ConventionError:
            raise
        except FlowtrainError:
            continue  # Each command handles a missing or damaged file in its own way.
        if isinstance(pairs, OwnPairs):
            yield _OwnItem(pairs.name(index)), sample
        else:
            yield pairs.files[index], sample


def _off_switch(pair: _Source) -> str:
    return "+data.check_flow=false" if isinstance(pair, _OwnItem) else "data.check_flow=false"


def _marker(sample: Sample) -> float | None:
    """Find a value that seems to mark unknown flow: it is repeated, huge, and far from all others."""
    flow = sample.flow
    value = float(flow.flat[np.abs(flow).argmax()])
    if abs(value) < _LEAST_MARKER:
        return None
    is_marked = (flow == value).any(2)
    rest = flow[sample.valid & ~is_marked]
    return value if is_marked.sum() > 1 and rest.size and abs(value) > 2 * np.abs(rest).max() else None


def _gather(pair: _Source, sample: Sample) -> list[_Evidence]:
    """Measure one pair with DIS. The list is empty if too few pixels can be trusted."""
    height, width = sample.valid.shape
    step = math.ceil(max(height, width) / _LONGEST_SIDE)
    stored, valid = sample.flow[::step, ::step] / step, sample.valid[::step, ::step]
    first, second = (
        np.ascontiguousarray(cv2.blur(frame, (step, step))[::step, ::step], np.uint8)
        for frame in (sample.first, sample.second)
    )
    measured, backward = dis_flow(first, second), dis_flow(second, first)

    def errors(flow: Array) -> Array:
        return cv2.blur(warp_errors((first, second), flow), (7, 7))

    rows, columns = np.indices(valid.shape, np.float32)
    back = cv2.remap(backward, columns + measured[..., 0], rows + measured[..., 1], cv2.INTER_LINEAR)
    length, dis_errors = np.linalg.norm(measured, axis=2), errors(measured)
    is_consistent = np.linalg.norm(measured + back, axis=2) < 0.1 + 0.05 * length
    is_trusted = valid & (length > _LEAST_MOTION) & is_consistent
    # DIS's flow must match better than flow that is a pixel off, which rules out flat areas and edges.
    for shift in ((1, 0), (0, 1)):
        is_trusted &= errors(measured + np.array(shift, np.float32)) > 1.2 * dis_errors + 0.3
    if is_trusted.sum() < _FEWEST_PIXELS:
        return []
    # The holes of sparse flow would blur into their neighbours' errors.
    is_worse = errors(np.where(valid[..., None], stored, measured)) > 1.2 * dis_errors + 0.3
    return [_Evidence(pair, stored[is_trusted], measured[is_trusted], is_worse[is_trusted], (width, height))]


def _fitted(evidence: _Evidence) -> list[_Remedy]:
    """Fit the order and two factors that bring the stored flow nearest to DIS's. Empty if none mends it."""
    found = []
    for swaps in (False, True):
        stored = evidence.stored[:, ::-1] if swaps else evidence.stored
        u, v = (_factor(stored[:, n], evidence.measured[:, n], evidence.size[n]) for n in (0, 1))
        if u or v:  # An axis with no motion gets the size of the other's factor.
            remedy = _Remedy(swaps, (u or abs(v), v or abs(u)))
            agreement = evidence.agrees(remedy.applied(evidence.stored)).mean()
            found += [(agreement, remedy)] if agreement > 0.6 and evidence.judge(remedy) > 0 else []
    # Where all moves one way, scaling each axis can imitate a swap. The plainer remedy is then the likelier.
    found.sort(key=lambda one: (len(set(map(abs, one[1].scale or ()))), -one[0]))
    return [remedy for _, remedy in found[:1]]


def _factor(stored: Array, measured: Array, side: int) -> float:
    """Estimate one axis's factor, as a usual number if one is near. It is 0 if too little moves to tell."""
    moves = np.abs(measured) > np.maximum(_LEAST_MOTION, np.median(np.abs(measured)))
    if moves.mean() < 0.05 or not (inverse := float(np.median(stored[moves] / measured[moves]))):
        return 0.0
    size = abs(1 / inverse)
    usual = [*(2.0**power for power in range(-10, 11)), side, side / 2, *_DECIMAL_FACTORS]
    nearest = min(usual, key=lambda factor: abs(np.log(factor / size)))
    return float(np.sign(inverse) * (nearest if abs(np.log(nearest / size)) < 0.1 else float(f"{size:.2g}")))


def _error(pair: _Source, remedy: _Remedy) -> ConventionError:
    convention = pair.convention if isinstance(pair, PairFiles) else None
    now, causes, keys = convention or Convention(), [], []
    if remedy.unknown is not None:
        causes.append(f"the value {remedy.unknown:g} seems to mark unknown flow")
        keys.append(f"data.flow_unknown={remedy.unknown:.9g}")
    if remedy.swaps:
        causes.append("u and v seem to be swapped")
        keys.append(f"data.flow_order={'uv' if now.order == 'vu' else 'vu'}")
    if remedy.scale:
        causes += _scale_causes(*remedy.scale)
        before = now.scale[::-1] if remedy.swaps else now.scale
        scale = tuple(old * new for old, new in zip(before, remedy.scale, strict=True))
        keys += ['"data.flow_scale=[{:g},{:g}]"'.format(*scale)] if scale != now.scale else []
    if not causes:
        causes.append("no other sign, order or scale does either, so it may belong to other frames")
    advice = f"If it is right as it is, set {_off_switch(pair)}"
    if isinstance(pair, _OwnItem):
        return ConventionError(
            f"{pair.flow}: its flow does not fit its frames: {', and '.join(causes)}. {advice}"
        )
    if keys:
        advice = f"Read it with {'' if pair.convention else 'data=folder and '}{' '.join(keys)}. {advice}"
    motion = f"the motion from {pair.first.name} to {pair.second.name}"
    return ConventionError(f"{pair.flow}: does not fit {motion}: {', and '.join(causes)}. {advice}")


def _scale_causes(u: float, v: float) -> list[str]:
    causes = []
    if u < 0 and v < 0:
        causes.append("both signs seem reversed (unless this is backward flow, which no key mends)")
    elif u < 0 or v < 0:
        causes.append(f"the sign of {'u' if u < 0 else 'v'} seems reversed")
    if (abs(u), abs(v)) != (1, 1):
        causes.append("its scale seems not to be pixels")
    return causes
