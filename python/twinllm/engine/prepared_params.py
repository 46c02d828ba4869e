"""What is worked out from `SamplingParams` once, for all the prompts that share them."""

import inspect
from dataclasses import dataclass

from twinllm.bindings.executor import Request
from twinllm.engine.sampling_params import LogitsProcessor, SamplingParams
from twinllm.engine.stop_strings import StopStrings


class Processor:
    """A user's logits processor."""

    def __init__(self, function: LogitsProcessor) -> None:
        self.function = function
        parameters = inspect.signature(function).parameters.values()
        positional = (one for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD)
        self.takes_prompt = sum(one.default is one.empty for one in positional) > 2


@dataclass(slots=True)
class PreparedParams:
    params: SamplingParams  # A copy, so that the caller may change theirs while the requests run.
    request: Request  # Without a prompt. Its copies share the stop ids, biases and bans.
    stops: StopStrings | None
    processors: list[Processor]
