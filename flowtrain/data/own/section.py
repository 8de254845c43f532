"""A `data` section with a `_target_`: which of its keys are flowtrain's, and not the class's arguments."""

from typing import Any

from flowtrain.targets import TARGET, Part


def training_part(section: Part) -> Part:
    return {key: value for key, value in section.items() if not _is_ours(key, value)}


def validation_part(section: Part) -> Part | None:
    """`data.validation` holds the arguments that differ, or a `_target_` with all of its arguments."""
    if not isinstance(changes := section.get("validation"), dict):
        return None
    return training_part(changes if TARGET in changes else section | {"validation": None} | changes)


def _is_ours(key: str, value: Any) -> bool:
    """A class may well have a flag named `validation`."""
    return key == "check_flow" or (key == "validation" and isinstance(value, dict | None))
