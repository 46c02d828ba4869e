"""Streams completions from an OpenAI-compatible server, and times them. It needs no torch."""

import asyncio
import json
import secrets
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import aiohttp
import numpy as np
import uvloop

from twinllm.bench.spread import spread
from twinllm.bench.traces import BLOCK_TOKENS, Call

_LARGEST_ID = 10000
_SMALLEST_VOCABULARY = 256  # For a server that does not give its own.
_SILENT_SECONDS = 600
# Only the end of a stream is parsed, since it holds the usage or the error.
_TAIL_BYTES = 8192
_WARM_UP_TOKENS = 4

Report = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Load:
    """Requests of random token ids that generate a fixed number of tokens."""

    calls: Sequence[Call]
    prefix_len: int = 0  # Shared tokens before each prompt.
    max_concurrency: int | None = None
    sampling: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class _Timing:
    start: float
    arrivals: list[float]  # Of each piece of the stream.
    usage: Mapping[str, Any]


def drive(
    load: Load, base_url: str, model: str | None = None, api_key: str | None = None
) -> Report:
    """Runs `load` after one short request. `model` defaults to the server's first."""
    root = base_url.rstrip("/").removesuffix("/v1") + "/v1"
    return uvloop.run(_drive(load, root, model, api_key))


async def _drive(load: Load, root: str, model: str | None, api_key: str | None) -> Report:
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(sock_connect=30, sock_read=_SILENT_SECONDS),
        headers={"Authorization": f"Bearer {api_key}"} if api_key else None,
    ) as session:
        card = await _model_card(session, root, model)
        warm_up = replace(load, calls=[Call(0, _WARM_UP_TOKENS, _WARM_UP_TOKENS)], prefix_len=0)
        for error in (await _Run(warm_up, session, root, card).report())["errors"]:
            raise RuntimeError(f"the first request to {root} failed: {error}")
        return await _Run(load, session, root, card).report()


async def _model_card(
    session: aiohttp.ClientSession, root: str, model: str | None
) -> dict[str, Any]:
    try:
        async with session.get(f"{root}/models") as response:
            await _check_status(response)
            cards = {card["id"]: card for card in (await response.json())["data"]}
        return dict(cards.get(model, {"id": model}) if model else next(iter(cards.values()), {}))
    except (aiohttp.ClientError, OSError, ValueError, LookupError, TypeError) as error:
        raise RuntimeError(
            f"{root}/models gave no models: {error}; check --base-url and --api-key"
        ) from None


async def _check_status(response: aiohttp.ClientResponse) -> None:
    if response.status != 200:
        text = (await response.content.read(_TAIL_BYTES)).decode(errors="replace")
        raise ValueError(f"HTTP {response.status} {text!r:.300}")


class _Run:
    def __init__(
        self, load: Load, session: aiohttp.ClientSession, root: str, card: Mapping[str, Any]
    ) -> None:
        self._load = load
        self._session = session
        self._url = f"{root}/completions"
        self._model = card.get("id")
        self._num_ids = min(card.get("vocab_size", _SMALLEST_VOCABULARY), _LARGEST_ID + 1)
        # New prompts for every run, or a second one would find the first's in the server's cache.
        self._seed = secrets.randbits(64)
        self._rng = np.random.default_rng(self._seed)
        self._prefix = self._ids(self._rng, load.prefix_len)
        self._timings: list[_Timing] = []
        self._errors: Counter[str] = Counter()

    async def report(self) -> Report:
        places = asyncio.Semaphore(self._load.max_concurrency or len(self._load.calls))
        start = time.perf_counter()
        async with asyncio.TaskGroup() as tasks:
            for call in self._load.calls:
                await asyncio.sleep(max(start + call.at - time.perf_counter(), 0))
                await places.acquire()
                tasks.create_task(self._send(call)).add_done_callback(lambda _: places.release())
        return self._summary(time.perf_counter() - start)

    def _ids(self, rng: np.random.Generator, count: int) -> list[int]:
        ids: list[int] = rng.integers(self._num_ids, size=count).tolist()
        return ids

    def _prompt(self, call: Call) -> list[int]:
        ids: list[int] = []
        for block in call.hash_ids[: -(-call.input_len // BLOCK_TOKENS)]:
            ids += self._ids(np.random.default_rng([self._seed, block % 2**64, 1]), BLOCK_TOKENS)
        del ids[call.input_len :]
        return self._prefix + ids + self._ids(self._rng, call.input_len - len(ids))

    async def _send(self, call: Call) -> None:
        body = {
            "model": self._model,
            "prompt": self._prompt(call),
            "max_tokens": call.output_len,
            "ignore_eos": True,
            "stream": True,
            "stream_options": {"include_usage": True},
            **self._load.sampling,
        }
        start, arrivals, tail = time.perf_counter(), [], b""
        try:
            async with self._session.post(self._url, json=body) as response:
                await _check_status(response)
                while piece := await response.content.readany():
                    arrivals.append(time.perf_counter())
                    tail = tail[-_TAIL_BYTES:] + piece
            self._timings.append(_Timing(start, arrivals, _usage(tail)))
        except (aiohttp.ClientError, OSError, ValueError) as error:
            self._errors[str(error) or type(error).__name__] += 1

    def _summary(self, seconds: float) -> Report:
        timings = self._timings
        tokens = [timing.usage["completion_tokens"] for timing in timings]
        details = [timing.usage.get("prompt_tokens_details") or {} for timing in timings]
        per_token = [
            (timing.arrivals[-1] - timing.arrivals[0]) / (count - 1)
            for timing, count in zip(timings, tokens, strict=True)
            if count > 1
        ]
        gaps = np.concatenate([[], *(np.diff(timing.arrivals) for timing in timings)])
        return {
            "model": self._model,
            "tokens_per_second": sum(tokens) / seconds,
            "requests_per_second": len(timings) / seconds,
            "seconds": seconds,
            "requests": len(timings),
            "failed": self._errors.total(),
            "prompt_tokens": sum(timing.usage["prompt_tokens"] for timing in timings),
            "cached_tokens": sum(one.get("cached_tokens") or 0 for one in details),
            "output_tokens": sum(tokens),
            **_spread_ms("time_to_first_token", [t.arrivals[0] - t.start for t in timings]),
            **_spread_ms("time_per_token", per_token),
            **_spread_ms("time_between_chunks", gaps),
            **_spread_ms("request_time", [t.arrivals[-1] - t.start for t in timings]),
            "errors": dict(self._errors.most_common(3)),
        }


def _usage(tail: bytes) -> Mapping[str, Any]:
    """The usage in the last event before `[DONE]`."""
    events = [line[5:].strip() for line in tail.splitlines() if line.startswith(b"data:")]
    if len(events) < 2 or events[-1] != b"[DONE]":
        raise ValueError("the stream broke off")
    match json.loads(events[-2]):
        case {"usage": {"prompt_tokens": int(), "completion_tokens": int()} as usage}:
            return dict(usage)
        case last:
            raise ValueError(f"the stream ended with {last!r:.300}")


def _spread_ms(name: str, seconds: Any) -> Report:
    return spread(f"{name}_ms", 1e3 * np.asarray(seconds))
