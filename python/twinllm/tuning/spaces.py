"""Lays out a linear layer's choices as a space in which similar tilings are neighbours."""

from collections.abc import Sequence

from twinllm.autotune.space import Config, Space
from twinllm.models.linear_choice import DEFAULT, TILING_FIELDS, Choice, parse

_KIND = "kind"


class ChoiceSpace(Space):
    """The first of `ways` is the default."""

    def __init__(self, ways: Sequence[Choice]) -> None:
        parsed = [parse(way) for way in ways]
        # A way without a tiling borrows the first one, and lies beside that.
        borrowed = next((tiling for _, tiling in parsed if tiling), dict.fromkeys(TILING_FIELDS, 0))
        configs: list[Config] = [{_KIND: kind, **(tiling or borrowed)} for kind, tiling in parsed]
        named = zip(configs, [DEFAULT, *ways[1:]], strict=True)
        self._ways = {tuple(config.values()): way for config, way in named}
        super().__init__(
            {name: sorted({config[name] for config in configs}) for name in configs[0]},
            constraint=lambda config: tuple(config.values()) in self._ways,
            default=configs[0],
            choices=[_KIND],
            blocks=["weight_rows", "tokens"],
        )
        self.untuned = list({config[_KIND]: config for config in reversed(configs)}.values())
        """The first way of each kind, which a search must not miss."""

    def choice(self, config: Config) -> Choice:
        return self._ways[tuple(config[name] for name in self.parameters)]
