"""Score flow that has no ground truth, by how well it makes the second frame match the first."""

import numpy as np
import torch
from torch import Tensor

from flowtrain.data.sample import Flow, Frame, Sample
from flowtrain.evaluation.pictures import flow_to_colour
from flowtrain.ops.census import census_distance
from flowtrain.ops.warp import warp


def photometric_errors(sample: Sample, flow: Flow) -> Tensor:
    """(H, W) census distances. They are NaN where the flow leaves the frame, and so cannot be judged."""
    first, second, vectors = (
        torch.from_numpy(np.array(one, np.float32)).permute(2, 0, 1)[None]
        for one in (sample.first, sample.second, flow)
    )
    stays_inside = warp(torch.ones_like(vectors[:, :1]), vectors) > 0
    return census_distance(first / 255, second / 255, vectors).where(stays_inside, torch.nan)[0, 0]


def mean_error(errors: Tensor) -> float:
    """A flow that leaves the frame everywhere gets the worst score."""
    return float(errors.nanmean().nan_to_num(1.0))


def photometric_panels(sample: Sample, flow: Flow, errors: Tensor) -> list[Frame]:
    """Draw the first frame, the flow, and the error from black to white."""
    grey = (255 * errors.nan_to_num(0.0)).byte()[..., None].expand(-1, -1, 3)
    return [sample.first, flow_to_colour(flow), grey.numpy()]
