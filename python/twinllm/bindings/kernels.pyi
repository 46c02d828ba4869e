# Generated from the compiled module by `make stubs`. Do not edit.
"""Fused operations that run on their tensors' device and current stream."""

import collections.abc
import twinllm.bindings
import twinllm.bindings.executor
import twinllm.protocols
import typing

class SamplingPlan:
    """How each row of a batch of logits becomes a token. An executor's step has one. To make
    one, give logits of the right shape and device, and a config for each row; a row whose
    config is None reports on its entry of scored_tokens, or is passed over if there are none.
    The results are views on the device, which hold -1 or NaN until sample writes them."""

    def __init__(
        self,
        logits: twinllm.protocols.SupportsDLPack,
        configs: collections.abc.Sequence[twinllm.bindings.executor.SamplingConfig | None],
        prompts: collections.abc.Sequence[twinllm.protocols.Integers] = [],
        outputs: collections.abc.Sequence[twinllm.protocols.Integers] = [],
        end_ids: twinllm.protocols.Integers = [],
        sample_indices: twinllm.protocols.Integers = [],
        scored_tokens: twinllm.protocols.Integers = [],
        logprobs: int | None = None,
    ) -> None: ...

    def __reduce__(self) -> typing.NoReturn:
        """Raises TypeError: a handle cannot be pickled or copied."""

    @property
    def logprobs(self) -> twinllm.bindings.Tensor:
        """float32 [rows]: the token's logprob under the raw logits."""

    @property
    def ranks(self) -> twinllm.bindings.Tensor:
        """int32 [rows]: the token's rank among the raw logits, from 1."""

    @property
    def tokens(self) -> twinllm.bindings.Tensor:
        """int32 [rows]: each row's token."""

    @property
    def top_logprobs(self) -> twinllm.bindings.Tensor:
        """float32 [rows, logprobs]: the logprobs of top_tokens."""

    @property
    def top_tokens(self) -> twinllm.bindings.Tensor:
        """int32 [rows, logprobs]: the likeliest tokens, in order."""

def sample(
    logits: twinllm.protocols.SupportsDLPack,
    plan: SamplingPlan,
) -> None:
    """Carries out the plan on logits, [rows, vocabulary], which stay unchanged."""
