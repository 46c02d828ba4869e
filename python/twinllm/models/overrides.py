"""Applies `hf_overrides` to the content of a `config.json`."""

from collections.abc import Mapping
from typing import Any

_ROPE_KEYS = ("rope_scaling", "rope_parameters")


def overridden(config: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A nested config, such as `text_config`, is updated; any other value is replaced."""
    result = dict(config)
    if overrides.keys() & {*_ROPE_KEYS, "rope_theta"}:
        # Newer files keep these inside rope_parameters, where new scaling would wipe them out
        # and a new rope_theta would not reach them.
        rope = dict(result.pop("rope_parameters", None) or {})
        for name in rope.keys() & {"rope_theta", "partial_rotary_factor"}:
            result[name] = rope.pop(name)
        if overrides.keys() & _ROPE_KEYS:
            result.pop("rope_scaling", None)
        elif rope:
            result["rope_parameters"] = rope
    for name, value in overrides.items():
        own = result.get(name)
        is_nested = name.endswith("_config") and isinstance(own, dict) and isinstance(value, dict)
        result[name] = overridden(result[name], value) if is_nested else value
    return result
