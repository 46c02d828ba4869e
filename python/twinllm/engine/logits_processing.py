"""Edits logits between the model and the sampler: first users' processors, then the bans."""

from collections import defaultdict
from collections.abc import Sequence

import torch

from twinllm.bindings.executor import LogitsRow
from twinllm.engine.request_state import RequestState
from twinllm.engine.router import Router
from twinllm.engine.token_bans import AllowedTokens, BadWords


def process_logits(logits: torch.Tensor, rows: Sequence[LogitsRow], router: Router) -> None:
    """A processor that raises ends its own request and no other."""
    rows_of_bans: defaultdict[AllowedTokens | BadWords, list[LogitsRow]] = defaultdict(list)
    for row in rows:
        if (state := router.state_of(row.request_id)) is None:
            router.cancel([row.request_id])
            continue
        for ban in state.prepared.bans:
            rows_of_bans[ban].append(row)
        try:
            if state.prepared.processors:
                _process_row(logits[row.row], _output_ids(row, state), state)
        except Exception as error:  # The request's reader raises it.
            router.fail_request(row.request_id, error)
        except (SystemExit, KeyboardInterrupt) as error:
            router.fail_request(
                row.request_id, RuntimeError(f"a logits processor raised {error!r}")
            )
    for ban, its_rows in rows_of_bans.items():
        ban.apply(logits, its_rows)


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
