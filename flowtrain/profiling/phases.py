"""The names of an epoch's parts. docs/timing.md defines each."""

PHASES = (
    "data_wait",
    "augmentation",
    "forward",
    "backward",
    "optimizer",
    "rank_wait",
    "validation",
    "checkpoint",
    "other",
    "warmup",
    "compilation",
)
SET_APART = ("warmup", "compilation")  # paid at each start
AT_EPOCH_END = ("validation", "checkpoint")


def spoken(phase: str) -> str:
    return phase.replace("_", " ")
