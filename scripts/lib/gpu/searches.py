"""The searches that other networks use, at one of their own sizes. PWC-Net's is in correlation_layers.py."""

from flowtrain.ops.verification import Case

NETWORK_CASES = {
    "dilation 2": Case((1, 32, 96, 112), radius=4, dilation=2),
    "FlowNetC": Case((1, 256, 48, 64), radius=10, dilation=2),
    "stereo at 32": Case((1, 32, 96, 192), radius=(0, 40)),
    "stereo at 128": Case((1, 128, 96, 192), radius=(0, 40)),
    "LiteFlowNet": Case((1, 64, 96, 112), radius=3, stride=2),
}
# Just large enough for a tiled kernel.
REHEARSAL_CASES = {"small": Case((1, 2, 8, 64), radius=(0, 2), dilation=2, stride=2)}
