"""The names of an epoch's parts. docs/timing.md defines each."""

PHASES = (
    "data_wait",
    "augmentation",
    "forward",
    "backward",
    "optimizer",
    "validation",
    "checkpoint",
    "other",
    "warmup",
    "compilation",
)
SET_APART = ("warmup", "compilation")  # paid once a run
AT_EPOCH_END = ("validation", "checkpoint")


def spoken(phase: str) -> str:
    return phase.replace("_", " ")
