"""Rotary position embeddings: a config's settings and the table of angles they give."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch

_Settings = Mapping[str, Any]
# A variant maps plain frequencies to its own, and gives a factor for the cosines and sines.
_Variant = Callable[[torch.Tensor, _Settings], tuple[torch.Tensor, float]]


def _default(frequencies: torch.Tensor, _: _Settings) -> tuple[torch.Tensor, float]:
    return frequencies, 1.0


def _linear(frequencies: torch.Tensor, settings: _Settings) -> tuple[torch.Tensor, float]:
    return frequencies / settings["factor"], 1.0


def _llama3(frequencies: torch.Tensor, settings: _Settings) -> tuple[torch.Tensor, float]:
    low, high = settings["low_freq_factor"], settings["high_freq_factor"]
    turns = frequencies * settings["original_max_position_embeddings"] / math.tau
    kept = ((turns - low) / (high - low)).clamp(0, 1)
    return torch.lerp(frequencies / settings["factor"], frequencies, kept), 1.0


def _yarn(frequencies: torch.Tensor, settings: _Settings) -> tuple[torch.Tensor, float]:
    pairs = len(frequencies)

    def pair_that_makes(turns: float) -> float:
        ratio = settings["original_max_position_embeddings"] / (turns * math.tau)
        return pairs * math.log(ratio, settings["rope_theta"])

    first = pair_that_makes(settings.get("beta_fast") or 32)
    last = pair_that_makes(settings.get("beta_slow") or 1)
    if settings.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    stretched = ((torch.arange(pairs) - first) / (last - first or 0.001)).clamp(0, 1)
    mixed = torch.lerp(frequencies, frequencies / settings["factor"], stretched)
    return mixed, _yarn_magnitude(settings)


def _yarn_magnitude(settings: _Settings) -> float:
    def growth(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(settings["factor"], 1))

    if "attention_factor" in settings:
        return float(settings["attention_factor"])
    if settings.get("mscale") and settings.get("mscale_all_dim"):
        return growth(settings["mscale"]) / growth(settings["mscale_all_dim"])
    return growth(1)


# Each variant with the settings that it cannot do without.
_VARIANTS: dict[str, tuple[_Variant, tuple[str, ...]]] = {
    "default": (_default, ()),
    "dynamic": (_default, ()),  # It changes only past the trained length, which is our limit.
    "linear": (_linear, ("factor",)),
    "llama3": (
        _llama3,
        ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"),
    ),
    "yarn": (_yarn, ("factor",)),
}
_YARN_OPTIONS = ("beta_fast", "beta_slow", "attention_factor", "mscale", "mscale_all_dim")
_LARGEST_SETTING = 1e18  # Its products stay finite in float32.


def has_table(config: _Settings) -> bool:
    """False for the kinds of RoPE that only transformers' own code computes."""
    given = config.get("rope_scaling") or config.get("rope_parameters")
    return not isinstance(given, dict) or given.get("rope_type", given.get("type")) != "longrope"


class Rope:
    """The RoPE of a config, which may spell it as `rope_scaling` or as `rope_parameters`."""

    def __init__(self, config: _Settings) -> None:
        trained_length = config["max_position_embeddings"]
        given = config.get("rope_scaling") or config.get("rope_parameters") or {}
        if not isinstance(given, dict) or any(isinstance(v, dict) for v in given.values()):
            raise ValueError(f"rope_parameters must be one set for all layers, not {given!r}")
        settings = {
            "rope_type": given.get("type", "default"),
            "rope_theta": config.get("rope_theta") or 10000.0,
            "partial_rotary_factor": config.get("partial_rotary_factor") or 1,
            "original_max_position_embeddings": trained_length,
        } | {name: value for name, value in given.items() if value is not None}
        if original := config.get("original_max_position_embeddings"):
            settings["original_max_position_embeddings"] = original
        original = settings["original_max_position_embeddings"]
        is_yarn = settings["rope_type"] == "yarn"
        if is_yarn:
            _check_positive(settings, "original_max_position_embeddings")
            settings.setdefault("factor", trained_length / original)
        _check(settings)
        self._settings = settings
        # Model cards tell users to add YaRN to a config without raising its length.
        self.max_positions: int = max(
            trained_length, int(original * settings["factor"]) if is_yarn else 0
        )

    def table(self, positions: int, head_size: int, device: torch.device) -> torch.Tensor:
        """float32 `[positions, head_size]`: each position's cosines, then its sines."""
        exponents = torch.arange(0, head_size, 2, dtype=torch.float32) / head_size
        variant, _ = _VARIANTS[self._settings["rope_type"]]
        frequencies, magnitude = variant(
            1.0 / self._settings["rope_theta"] ** exponents, self._settings
        )
        steps = torch.arange(positions, dtype=torch.float32, device=device)
        angles = torch.outer(steps, frequencies.to(device))
        return torch.cat([angles.cos(), angles.sin()], dim=1).mul_(magnitude)


def _check(settings: _Settings) -> None:
    kind = settings["rope_type"]
    if not isinstance(kind, str) or kind not in _VARIANTS:
        raise ValueError(f"rope_type {kind!r} is not supported; these are: {', '.join(_VARIANTS)}")
    if (share := settings["partial_rotary_factor"]) != 1:
        raise ValueError(f"partial_rotary_factor {share!r} is not supported; only 1 is")
    given = [name for name in _YARN_OPTIONS if kind == "yarn" and settings.get(name, 0) != 0]
    for name in ("rope_theta", *_VARIANTS[kind][1], *given):
        _check_positive(settings, name)
    if kind == "yarn" and settings["rope_theta"] == 1:
        raise ValueError("rope_type 'yarn' needs a rope_theta other than 1")


def _check_positive(settings: _Settings, name: str) -> None:
    value = settings.get(name)
    if (
        isinstance(value, bool)
        or not isinstance(value, int | float)
        or not 0 < value <= _LARGEST_SETTING
    ):
        raise ValueError(
            f"rope_type {settings['rope_type']!r} needs a positive {name} of at most "
            f"{_LARGEST_SETTING:g}, not {value!r:.80}"
        )
