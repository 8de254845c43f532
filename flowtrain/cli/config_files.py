"""The user's own YAML files, as the overrides that they stand for.

Hydra's search path would ignore a file named like a built-in one, and cannot take every path.
"""

from collections.abc import Collection, Iterator
from pathlib import Path

import yaml
from hydra.core.override_parser.types import Quote, QuotedString

from flowtrain.errors import FlowtrainError
from flowtrain.targets import TARGET

SUFFIXES = (".yaml", ".yml")
_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"
_Entry = tuple[str, int, yaml.Node]  # a dotted key, its line and its value
_Pairs = list[tuple[yaml.Node, yaml.Node]]


def read_overrides(path: Path, group: str | None, sections: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each key=value, with the file and line that it is from. A file given for a `group` holds its keys."""
    try:
        content = path.read_bytes()
        # Nodes and not values, so that `007` stays as typed and a repeated key is not lost.
        top = yaml.compose(content, yaml.SafeLoader)
        is_global = group in (None, "experiment") or b"@package _global_" in content
        entries = [] if top is None else list(_flatten(path, top, "" if is_global else f"{group}.", sections))
    except RecursionError as error:
        raise FlowtrainError(f"{path}: is nested too deeply; expected lines of `key: value`") from error
    except OSError as error:
        raise FlowtrainError(f"{path}: cannot be read: {error.strerror}") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise FlowtrainError(f"{path}{line}: not valid YAML: {error.problem}") from error
    except yaml.YAMLError as error:
        raise FlowtrainError(f"{path}: not valid YAML: expected text in UTF-8 or UTF-16") from error
    lines: dict[str, int] = {}
    for key, number, node in entries:
        place = f"{path}, line {number}"
        if key in lines:
            raise FlowtrainError(f"{place}: {key} is set already, in line {lines[key]}")
        lines[key] = number
        if _is_part(node):
            yield f"{key}.{TARGET}={yaml.serialize(node)}", place
        elif key.rpartition(".")[2] == "defaults":
            yield from ((override, place) for override in _defaults(node, group, place))
        else:
            yield f"{key}={_text(node, place)}", place


def _is_part(node: yaml.Node) -> bool:
    return isinstance(node, yaml.MappingNode) and any(name.value == TARGET for name, _ in node.value)


def _flatten(path: Path, node: yaml.Node, prefix: str, sections: Collection[str]) -> Iterator[_Entry]:
    if not isinstance(node, yaml.MappingNode):
        raise FlowtrainError(f"{path}: expected lines of `key: value`")
    if prefix and _is_part(node):
        yield prefix[:-1], node.start_mark.line + 1, node
        return
    entries = _merged(path, node, {})
    merged_elsewhere = [
        one for _, value in entries if isinstance(value, yaml.MappingNode) for one in _sources(value)
    ]
    for name, value in entries:
        key = f"{prefix}{name.value}"
        if key in sections and isinstance(value, yaml.MappingNode):
            yield from _flatten(path, value, f"{key}.", sections)
        elif value in merged_elsewhere:
            continue  # only a place to keep an anchor
        elif not (key in sections and value.tag == _NULL):  # a section whose keys are all commented out
            yield key, name.start_mark.line + 1, value


def _merged(path: Path, node: yaml.Node, done: dict[yaml.Node, _Pairs]) -> _Pairs:
    """A mapping's own entries, after those that `<<` brings and they do not replace."""
    if not isinstance(node, yaml.MappingNode):
        raise FlowtrainError(f"{path}, line {node.start_mark.line + 1}: << merges only lines of `key: value`")
    if node not in done:  # or aliases of aliases would take exponential time
        own = [(name, value) for name, value in node.value if name.tag != _MERGE]
        brought = {str(n.value): (n, v) for one in _sources(node)[::-1] for n, v in _merged(path, one, done)}
        replaced = {str(name.value) for name, _ in own}
        done[node] = [pair for name, pair in brought.items() if name not in replaced] + own
    return done[node]


def _sources(node: yaml.MappingNode) -> list[yaml.Node]:
    merges = [value for name, value in node.value if name.tag == _MERGE]
    return [
        one for value in merges for one in (value.value if isinstance(value, yaml.SequenceNode) else [value])
    ]


def _defaults(node: yaml.Node, group: str | None, place: str) -> Iterator[str]:
    """Hydra's list of the built-in options that a file starts from."""
    if not isinstance(node, yaml.SequenceNode):
        raise FlowtrainError(f"{place}: expected a list under defaults")
    for entry in node.value:
        if isinstance(entry, yaml.MappingNode):
            for name, option in entry.value:
                key = str(name.value).rpartition(" ")[2].strip("/")
                if key != "tuning":  # which always follows the experiment and the model
                    yield f"{key}={_text(option, place)}"
        elif (name := _text(entry, place)) not in ("_self_", "train") and (group or "_schema" not in name):
            folder, _, option = name.strip("/").rpartition("/")
            yield f"{folder or group or 'experiment'}={option.removesuffix('_schema')}"


def _text(node: yaml.Node, place: str) -> str:
    if isinstance(node, yaml.ScalarNode):
        return "null" if node.tag == _NULL else str(node.value)
    if isinstance(node, yaml.MappingNode):
        return "{}"  # refused later, by its key
    if not all(isinstance(item, yaml.ScalarNode) for item in node.value):
        raise FlowtrainError(f"{place}: expected a flat list")
    items = [str(item.value) for item in node.value]
    if any(item.tag.endswith(":str") for item in node.value):
        items = [QuotedString(item, Quote.single).with_quotes() for item in items]
    return f"[{','.join(items)}]"
