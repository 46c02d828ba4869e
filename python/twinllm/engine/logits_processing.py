"""Runs requests' Python logits processors between the model and the sampler."""

import inspect
from collections.abc import Sequence

import torch

from twinllm.bindings.executor import LogitsRow
from twinllm.engine.request_state import RequestState
from twinllm.engine.router import Router
from twinllm.engine.sampling_params import LogitsProcessor


def process_logits(logits: torch.Tensor, rows: Sequence[LogitsRow], router: Router) -> None:
    """A processor that raises ends its own request and no other."""
    for row in rows:
        if (state := router.state_of(row.request_id)) is None:
            router.cancel([row.request_id])
            continue
        try:
            logits[row.row] = _processed(logits[row.row], row.output_token_ids, state)
        except Exception as error:  # The request's reader raises it.
            router.fail_request(row.request_id, error)
        except (SystemExit, KeyboardInterrupt) as error:
            router.fail_request(
                row.request_id, RuntimeError(f"a logits processor raised {error!r}")
            )


def _processed(logits: torch.Tensor, output_ids: list[int], state: RequestState) -> torch.Tensor:
    shape = logits.shape
    for processor in state.params.logits_processors or ():
        prompt = (state.prompt_ids.listed,) if _takes_prompt(processor) else ()
        logits = processor(*prompt, output_ids, logits)
        if not isinstance(logits, torch.Tensor) or logits.shape != shape:
            raise ValueError(
                f"the logits processor {processor!r} must return a tensor of shape {list(shape)}"
            )
    return logits


def _takes_prompt(processor: LogitsProcessor) -> bool:
    parameters = inspect.signature(processor).parameters.values()
    positional = (one for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD)
    return sum(one.default is one.empty for one in positional) > 2
