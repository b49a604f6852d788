"""Reading settings from YAML 1.2, as DVC does."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, AliasEvent, CollectionEndEvent, CollectionStartEvent, YAMLError

from vad.core.errors import UsageError
from vad.core.limits import MAX_YAML_BYTES, MAX_YAML_DEPTH, MAX_YAML_NODES


def _check_expanded_size(text: str | bytes, source: str) -> None:
    """Count the nodes as if every alias were a copy, without building them."""
    node_count = 0
    open_collections: list[tuple[str | None, int]] = []  # the anchor, and the count at its start
    sizes_by_anchor: dict[str | None, int] = {}
    for event in YAML(typ="safe").parse(text):
        node_count += sizes_by_anchor.get(event.anchor, 1) if isinstance(event, AliasEvent) else 1
        if isinstance(event, CollectionStartEvent):
            open_collections.append((event.anchor, node_count))
            sizes_by_anchor[event.anchor] = MAX_YAML_NODES  # an alias inside its own collection never ends
        elif isinstance(event, CollectionEndEvent):
            anchor, start_count = open_collections.pop()
            sizes_by_anchor[anchor] = node_count - start_count
        if node_count > MAX_YAML_NODES or len(open_collections) > MAX_YAML_DEPTH:
            raise UsageError(
                f"{source} exceeds the limit of {MAX_YAML_NODES:,} values, with aliases expanded, "
                f"or {MAX_YAML_DEPTH} levels"
            )


def parse_yaml(text: str | bytes, source: str, is_size_limited: bool = True) -> Any:
    try:
        if is_size_limited:
            _check_expanded_size(text, source)
        return YAML(typ="safe").load(text)
    except (YAMLError, ValueError, TypeError, LookupError, AssertionError) as error:  # constructors raise the others
        raise UsageError(f"{source} is not valid YAML: {' '.join(str(error).split())[:300]}") from None


def read_params(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise UsageError(f"{path} not found; run this in a project, or create one with `vad init`")
    if path.stat().st_size > MAX_YAML_BYTES:
        raise UsageError(f"{path} exceeds the limit of {MAX_YAML_BYTES // 10**6} MB")
    params = parse_yaml(path.read_bytes(), str(path))
    if not isinstance(params, dict):
        raise UsageError(f"{path} must hold `key: value` settings")
    return params


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Parse the KEY=VALUE arguments of `--set`."""
    values = {}
    for assignment in assignments:
        key, separator, text = assignment.partition("=")
        if not separator or key.count(".") > MAX_YAML_DEPTH:
            raise UsageError(f"--set {assignment[:80]}: write KEY=VALUE, such as seed=1")
        values[key.strip()] = parse_yaml(text, f"--set {assignment[:80]}")
    return values
