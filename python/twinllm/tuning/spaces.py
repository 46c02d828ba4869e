"""Lays out a linear layer's choices as a space in which similar tilings are neighbours."""

from collections.abc import Sequence

from twinllm.autotune.space import Config, Space
from twinllm.models.linear_choice import DEFAULT, TILING_FIELDS, TORCH, Choice

_PRODUCT = "product"


class ChoiceSpace(Space):
    """`ways` are `TORCH` and the tilings. The first of them is the default."""

    def __init__(self, ways: Sequence[Choice]) -> None:
        tilings = [way for way in ways if way != TORCH]
        sizes = {way: tuple(map(int, way.split(","))) for way in tilings}
        rows = {way: ("kernel", *numbers) for way, numbers in sizes.items()}
        # torch has no sizes. It borrows those of the kernel's own tiling, and lies beside that.
        rows[TORCH] = (TORCH, *next(iter(sizes.values()), (0,) * len(TILING_FIELDS)))
        names = (_PRODUCT, *TILING_FIELDS)
        self._ways = {row: DEFAULT if way == ways[0] else way for way, row in rows.items()}
        columns = zip(names, zip(*rows.values(), strict=True), strict=True)
        super().__init__(
            {name: sorted(set(column)) for name, column in columns},
            constraint=lambda config: tuple(config.values()) in self._ways,
            default=dict(zip(names, rows[ways[0]], strict=True)),
            choices=[_PRODUCT],
            blocks=["weight_rows", "tokens"],
        )
        self.untuned: list[Config] = [
            dict(zip(names, rows[way], strict=True)) for way in (*tilings[:1], TORCH)
        ]
        """The kernel's own tiling and torch's product, which a search must not miss."""

    def choice(self, config: Config) -> Choice:
        return self._ways[tuple(config[name] for name in self.parameters)]
