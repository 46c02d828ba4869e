"""The order in which to queue requests whose outputs are all returned together."""

from twinllm.engine.request_state import RequestState


def short_last(states: list[RequestState], batch_size: int, pool_tokens: int) -> list[RequestState]:
    """A long request that starts last runs on alone, so the last batchful goes longest first.

    Neighbours often share a prefix. So the others keep their order, and these too unless the pool
    holds them all at once.
    """
    last = states[-batch_size:]
    sizes = (len(one.prompt_ids) + one.prepared.params.n * one.request.max_tokens for one in last)
    if sum(sizes) > pool_tokens:
        return states
    return states[:-batch_size] + sorted(last, key=lambda state: -state.request.max_tokens)
