"""Move between the levels of a pyramid whose odd sides are rounded up, and describe a map's texture."""

from torch import Tensor

from flowtrain.ops.stencils import blurred, enlarged, halved, mixed


def convex_doubled(flow: Tensor, logits: Tensor, like: Tensor) -> Tensor:
    """Learned upsampling. The result is in pixels of the new size."""
    return mixed(2 * flow, logits, factor=2)[:, :, : like.shape[2], : like.shape[3]]


def detail(maps: Tensor) -> Tensor:
    """What is left without the mean of about 7x7 pixels."""
    return maps - enlarged(blurred(halved(maps)), maps)


def tint(colour: Tensor) -> Tensor:
    """How a pixel's colour differs from that of its surroundings."""
    return (8 * detail(colour)).tanh()


def mean_square(maps: Tensor) -> Tensor:
    """Over the channels and 2x2 pixels."""
    return halved(maps * maps).mean(1, keepdim=True)
