"""Runs users' logits processors, between the model and the sampler."""

from collections.abc import Sequence

import torch

from twinllm.bindings.executor import LogitsRow
from twinllm.engine.request_state import RequestState
from twinllm.engine.router import Router


def process_logits(logits: torch.Tensor, rows: Sequence[LogitsRow], router: Router) -> None:
    """A processor that raises ends its own request and no other."""
    for row in rows:
        if (state := router.state_of(row.request_id)) is None:
            router.cancel([row.request_id])
            continue
        try:
            _process_row(logits[row.row], _output_ids(row, state), state)
        except Exception as error:  # The request's reader raises it.
            router.fail_request(row.request_id, error)
        except (SystemExit, KeyboardInterrupt) as error:
            router.fail_request(
                row.request_id, RuntimeError(f"a logits processor raised {error!r}")
            )


def _output_ids(row: LogitsRow, state: RequestState) -> list[int]:
    """A list of the processors' own. Copying a long one is far quicker than making it."""
    shown = state.shown_ids.setdefault(row.sample, [])
    shown += row.output_since(len(shown))
    return shown.copy()


def _process_row(row: torch.Tensor, output_ids: list[int], state: RequestState) -> None:
    logits, shape = row, row.shape
    for processor in state.prepared.processors:
        prompt = (state.prompt_ids.listed,) if processor.takes_prompt else ()
        logits = processor.function(*prompt, output_ids, logits)
        if not isinstance(logits, torch.Tensor) or logits.shape != shape:
            raise ValueError(
                f"the logits processor {processor.function!r} must return a tensor of shape "
                f"{list(shape)}"
            )
    if logits is not row:
        row.copy_(logits)
