# Generated from the compiled module by `make stubs`. Do not edit.
"""The step loop, with its configs, requests, responses and statistics."""

import typing

class SamplingConfig:
    """How a request picks its tokens. The settings apply in this order: logit_bias and
    min_tokens, the penalties, temperature, min_p, top_k, top_p."""

    def __init__(
        self,
        temperature: float = 1.0,
        top_k: int = 0,
        top_p: float = 1.0,
        min_p: float = 0.0,
        seed: int | None = None,
        min_tokens: int = 0,
        repetition_penalty: float = 1.0,
        presence_penalty: float = 0.0,
        frequency_penalty: float = 0.0,
        num_return_sequences: int = 1,
        logit_bias: dict[int, float] = {},
    ) -> None: ...

    def __eq__(self, other: object) -> bool:
        """Compares every field."""

    __hash__: typing.ClassVar[None]  # type: ignore[assignment]

    def __reduce__(self) -> tuple[typing.Any, ...]:
        """Serves pickle and copy."""

    def __repr__(self) -> str:
        """Shows every field."""

    def __setstate__(self, state: tuple[typing.Any, ...]) -> None:
        """Checks and restores a pickle."""

    @property
    def frequency_penalty(self) -> float:
        """Subtracted from a token's logit for each time that it is in the output."""

    @frequency_penalty.setter
    def frequency_penalty(self, value: float) -> None: ...

    @property
    def logit_bias(self) -> dict[int, float]:
        """Maps a token id to the amount added to its logit."""

    @logit_bias.setter
    def logit_bias(self, value: dict[int, float]) -> None: ...

    @property
    def min_p(self) -> float:
        """Keeps the tokens with at least this share of the largest probability, in [0, 1]."""

    @min_p.setter
    def min_p(self, value: float) -> None: ...

    @property
    def min_tokens(self) -> int:
        """End and stop ids cannot be sampled until the output has this many tokens."""

    @min_tokens.setter
    def min_tokens(self, value: int) -> None: ...

    @property
    def num_return_sequences(self) -> int:
        """How many independent samples the prompt gets."""

    @num_return_sequences.setter
    def num_return_sequences(self, value: int) -> None: ...

    @property
    def presence_penalty(self) -> float:
        """Subtracted once from the logit of each token in the output."""

    @presence_penalty.setter
    def presence_penalty(self, value: float) -> None: ...

    @property
    def repetition_penalty(self) -> float:
        """Divides the positive logits of tokens in the prompt or the output, and multiplies their
        negative ones."""

    @repetition_penalty.setter
    def repetition_penalty(self, value: float) -> None: ...

    @property
    def seed(self) -> int | None:
        """From 0 to 2**64 - 1. None draws a fresh seed."""

    @seed.setter
    def seed(self, value: int | None) -> None: ...

    @property
    def temperature(self) -> float:
        """Divides the logits. 0 takes the likeliest token, the lowest id among equals."""

    @temperature.setter
    def temperature(self, value: float) -> None: ...

    @property
    def top_k(self) -> int:
        """Keeps this many of the likeliest tokens. 0, or the size of the vocabulary and above,
        keeps all."""

    @top_k.setter
    def top_k(self, value: int) -> None: ...

    @property
    def top_p(self) -> float:
        """Keeps the likeliest tokens until they hold this probability, in (0, 1]."""

    @top_p.setter
    def top_p(self, value: float) -> None: ...
