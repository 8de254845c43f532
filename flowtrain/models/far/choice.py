"""Let each pixel choose among flows: its own, the wide search's, no motion, and those of its neighbours.

The decoder can only nudge a flow. A choice can jump, to an object's motion or across a blurred edge.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu_

from flowtrain.models import blocks
from flowtrain.models.far.layers import EMBEDDING, Head, Pointwise, affinity
from flowtrain.models.far.search import Matches, agreement, closeness, log_probability, score
from flowtrain.ops.dense import SLOPE
from flowtrain.ops.layers import Conv
from flowtrain.ops.precision import widened
from flowtrain.ops.stencils import as_weights, displaced, neighbours

_DISTANCES = (2, 5)
# Places in a 3x3 grid. The near and the far neighbours swap these patterns from pass to pass.
_STRAIGHT, _DIAGONAL = (1, 3, 5, 7), (0, 2, 6, 8)
_CANDIDATES = 3 + 4 * len(_DISTANCES)
_CLUSTER = 0.3  # Candidates that are this many pixels apart count as one motion.
_CUES = 12
SUMMARY = 16  # the channels of a candidate's hidden layers


class Choice(NamedTuple):
    flow: Tensor
    summary: Tensor  # what the decoder is told of the chosen candidate
    candidates: Tensor  # (B, 2, K, h, w)
    logits: Tensor  # (B, K, h, w)


class Chooser(nn.Module):
    """One small network rates every candidate."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.head = Head(width, EMBEDDING + 1)
        self.state = Pointwise(width, SUMMARY)
        self.entry = Pointwise(_CUES, SUMMARY, bias=False)
        self.body = Conv(SUMMARY, SUMMARY)
        self.rating = Pointwise(SUMMARY, 1, bias=False)
        blocks.initialize(self)
        with torch.no_grad():
            for layer in (self.head, self.state, self.rating):
                layer.weight.mul_(0.15)
        # These tell the kinds of candidate apart. At first a pixel keeps its flow.
        self.kinds = nn.Parameter(0.2 * torch.randn(_CANDIDATES, SUMMARY))
        self.priors = nn.Parameter(torch.tensor([5.0, 0, -1] + [0] * (_CANDIDATES - 3)))

    def forward(
        self,
        flow: Tensor,
        state: Tensor,
        looks: Tensor,
        colours: tuple[Tensor, Tensor],
        matches: Matches,
        turn: int,
        backend: str,
    ) -> Choice:
        embedding, trust = self.head(state).split([EMBEDDING, 1], 1)
        flows, affinities = [flow, matches.shift, torch.zeros_like(flow)], [trust[:, 0]] * 3
        for number, distance in enumerate(_DISTANCES):
            places = _DIAGONAL if (number + turn) % 2 else _STRAIGHT
            grid = neighbours(flow, distance).unbind(2)
            near = affinity(embedding + looks, trust, 1, distance, backend).unbind(1)
            flows += [grid[place] for place in places]
            affinities += [near[place] for place in places]
        candidates = torch.stack(flows, 2)
        cues, gain = _cues(
            candidates, torch.stack(affinities, 1), _colour_errors(candidates, *colours), matches
        )

        # As (B, K, h, w, channels), the candidates are one channels_last batch.
        hidden = _by_candidate(self.entry(cues.flatten(0, 1)).permute(0, 2, 3, 1))
        hidden = (hidden + self.state(state).permute(0, 2, 3, 1)[:, None]).add_(self.kinds[:, None, None])
        hidden = leaky_relu_(self.body(leaky_relu_(hidden, SLOPE).flatten(0, 1).permute(0, 3, 1, 2)), SLOPE)
        logits = 3 * widened(self.rating(hidden)).reshape(gain.shape) + 5 * gain + self.priors[:, None, None]
        weights = as_weights(logits)
        chosen = (_by_candidate(hidden.permute(0, 2, 3, 1)) * weights[..., None]).sum(1)
        return Choice(_mode(candidates, weights), chosen.permute(0, 3, 1, 2), candidates, logits)


def _by_candidate(maps: Tensor) -> Tensor:
    """(B, K, ...) from (B * K, ...). With `unflatten`, an ONNX graph would keep the size that was traced."""
    return maps.view(-1, _CANDIDATES, *maps.shape[1:])


def _colour_errors(candidates: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """On a log scale. A descriptor sees across an object's edge, but a single pixel's colour does not."""
    flows = candidates.transpose(1, 2)
    seconds = second[:, None].expand(-1, flows.shape[1], -1, -1, -1)
    targets = _by_candidate(displaced(seconds.flatten(0, 1), flows.flatten(0, 1)))
    return 0.5 * ((targets - first[:, None]).square().mean(2) + 3e-5).log() + 3.5


def _cues(candidates: Tensor, affinities: Tensor, errors: Tensor, matches: Matches) -> tuple[Tensor, Tensor]:
    """(B, K, cues, h, w), each about 1 in size, and each candidate's score less that of the pixel's flow."""
    scores, rivals, inside = score(matches, candidates)
    gain = (scores - scores[:, :1]) * inside * inside[:, :1]
    support = closeness(candidates, matches.shift)
    support = torch.cat([support[:, :1], agreement(matches.shift), support[:, 2:]], 1)
    cues = [
        3 * (scores - 0.5) * inside,
        4 * (scores - scores[:, 1:2]) * inside,
        4 * (scores - rivals) * inside,  # A pixel is probably hidden if another matches its target better.
        4 * gain,
        errors * inside,
        2 * (errors - errors[:, :1]) * inside * inside[:, :1],
        inside,
        -0.3 * closeness(candidates, candidates[:, :, 0]).log(),
        3 * support - 1.5,
        2 * (affinities / 4).tanh(),
        (log_probability(matches, scores, rivals).clamp(-6, 0) / 2 + 2) * inside,
        2 * (1 - inside[:, :1]).expand_as(inside),
    ]
    return torch.stack(cues, 2), gain


def _mode(candidates: Tensor, weights: Tensor) -> Tensor:
    """The centre of the heaviest cluster. The mean of two motions would be neither."""
    flow = (candidates * weights[:, None]).sum(2)
    for _ in range(2):
        pulls = weights * closeness(candidates, flow.detach(), _CLUSTER)
        flow = (candidates * pulls[:, None]).sum(2) / pulls.sum(1, keepdim=True)
    return flow
