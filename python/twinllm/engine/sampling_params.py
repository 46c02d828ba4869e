"""How a request generates. Names and meanings are vLLM's."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

from twinllm.bindings.executor import OutputConfig, Request, SamplingConfig

if TYPE_CHECKING:
    from datetime import timedelta

    import torch

    from twinllm.bindings.executor import KvCacheRetentionConfig

# Takes (output_ids, logits) or (prompt_ids, output_ids, logits); returns the logits to sample from.
LogitsProcessor = Callable[..., "torch.Tensor"]

MODEL_DEFAULTED = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty")
MAX_STOP_STRINGS = 256
MAX_STOP_LENGTH = 4096
# The core's limits, so that a longer list is refused before it is converted.
_MAX_IDS = {"stop_token_ids": 4096, "allowed_token_ids": 2**20}
_LISTS = ("stop", "stop_token_ids", "allowed_token_ids", "bad_words", "logits_processors")
_SWITCHES = ("ignore_eos", "detokenize", "skip_special_tokens", "include_stop_str_in_output")
# Priorities this far from 0 map halfway to the ends of the core's range.
_PRIORITY_SCALE = 1024


def core_priority(priority: float) -> float:
    """The core's priorities are from 0 to 1, and higher goes first."""
    if not isinstance(priority, int | Real):
        raise TypeError(f"priority must be a number, not {priority!r:.80}")
    if not abs(priority) <= 2**64:
        raise ValueError("priority must be from -2**64 to 2**64")
    return 0.5 - 0.5 * priority / (abs(priority) + _PRIORITY_SCALE)


@dataclass(kw_only=True)
class SamplingParams:
    """The settings of one request.

    `temperature`, `top_k`, `top_p`, `min_p` and `repetition_penalty` left at None take the value
    in the model's `generation_config.json`, and have no effect when it gives none.
    """

    n: int = 1
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    seed: int | None = None
    repetition_penalty: float | None = None
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    logit_bias: Mapping[int, float] | None = None
    allowed_token_ids: Sequence[int] | None = None
    bad_words: Sequence[str] | None = None
    logits_processors: Sequence[LogitsProcessor] | None = None

    max_tokens: int | None = 16
    """None goes on to the end of the context."""
    min_tokens: int = 0
    stop: str | Sequence[str] | None = None
    stop_token_ids: Sequence[int] | None = None
    ignore_eos: bool = False

    logprobs: int | None = None
    """Alternatives to report beside each token; 0 reports the token alone."""
    prompt_logprobs: int | None = None
    detokenize: bool = True
    skip_special_tokens: bool = True
    spaces_between_special_tokens: bool = False
    include_stop_str_in_output: bool = False

    priority: int = 0
    """Lower goes first."""
    allotted_time: timedelta | float | None = None
    cache_salt: str | None = None
    """Cached blocks are shared only between requests with the same salt."""
    kv_cache_retention_config: KvCacheRetentionConfig | None = None

    def __post_init__(self) -> None:
        for name in _LISTS:  # A generator would be used up by the check.
            value = getattr(self, name)
            if isinstance(value, Iterable) and not isinstance(value, Sequence):
                setattr(self, name, value.tolist() if hasattr(value, "tolist") else list(value))
        self.check_python_fields()
        self.to_request()

    @classmethod
    def from_optional(cls, **settings: Any) -> Self:
        """Like the constructor, but None stands for the default, except in `max_tokens`."""
        kept = (name for name in settings if settings[name] is not None or name == "max_tokens")
        return cls(**{name: settings[name] for name in kept})

    def clone(self) -> Self:
        """A copy with lists and dicts of its own. The logits processors in them are shared."""
        twin = object.__new__(type(self))
        settings = twin.__dict__ = vars(self).copy()
        for name in (*_LISTS, "logit_bias"):
            if (value := settings[name]) is not None and isinstance(value, list | dict | set):
                settings[name] = value.copy()
        return twin

    @property
    def stop_strings(self) -> tuple[str, ...]:
        return (self.stop,) if isinstance(self.stop, str) else tuple(self.stop or ())

    @property
    def wants_logprobs(self) -> bool:
        return self.logprobs is not None or self.prompt_logprobs is not None

    def to_request(
        self,
        *,
        end_ids: Sequence[int] = (),
        defaults: Mapping[str, Any] | None = None,
        bad_words: Sequence[Sequence[int]] = (),
        streaming: bool = False,
    ) -> Request:
        """The core's request, which checks every range, for `Request.with_prompt` to copy.

        `defaults` fill the fields left at None. `bad_words` are those of the field, as token ids.
        """
        stop_ids = [*(self.stop_token_ids or ()), *(() if self.ignore_eos else end_ids)]
        request = Request(
            (),
            2**31 - 1 if self.max_tokens is None else self.max_tokens,
            streaming=streaming,
            sampling_config=self._sampling_config(defaults or {}, bad_words),
            output_config=OutputConfig(
                return_log_probs=self.logprobs is not None,
                top_log_probs=self.logprobs or 0,
                return_prompt_log_probs=self.prompt_logprobs is not None,
                top_prompt_log_probs=self.prompt_logprobs or 0,
                return_perf_metrics=True,
            ),
            stop_words=[[token] for token in stop_ids],
            priority=core_priority(self.priority),
            allotted_time=self.allotted_time,
            cache_salt=self.cache_salt,
            kv_cache_retention_config=self.kv_cache_retention_config,
            processes_logits=bool(self.logits_processors),
        )
        if self.max_tokens is not None and self.min_tokens > self.max_tokens:
            raise ValueError(
                f"min_tokens is {self.min_tokens}, above max_tokens of {self.max_tokens}"
            )
        if allowed := self.allowed_token_ids:
            banned = {word[0] for word in bad_words if len(word) == 1}
            if banned.union(stop_ids if self.min_tokens else ()).issuperset(allowed):
                raise ValueError(
                    "allowed_token_ids leaves nothing to sample: each is one of bad_words, or ends "
                    "the output before min_tokens"
                )
        return request

    def _sampling_config(
        self, defaults: Mapping[str, Any], bad_words: Sequence[Sequence[int]]
    ) -> SamplingConfig:
        settings = dict(defaults)
        for name in (*MODEL_DEFAULTED, "seed"):
            if (value := getattr(self, name)) is not None:
                settings[name] = value
        if settings.get("top_k") == -1:  # vLLM's other way to say "all".
            settings["top_k"] = 0
        return SamplingConfig(
            num_return_sequences=self.n,
            min_tokens=self.min_tokens,
            presence_penalty=self.presence_penalty,
            frequency_penalty=self.frequency_penalty,
            logit_bias=dict(self.logit_bias or {}),
            allowed_token_ids=list(self.allowed_token_ids or ()),
            bad_words=bad_words,
            **settings,
        )

    def check_python_fields(self) -> None:
        """Checks the fields that the core does not see."""
        for name in _LISTS:
            if (value := getattr(self, name)) is not None and not isinstance(value, Sequence):
                raise TypeError(f"{name} must be a list, not {value!r:.80}")
        for name in _SWITCHES:
            if (value := getattr(self, name)) not in (False, True):
                raise TypeError(f"{name} must be True or False, not {value!r:.80}")
        for name, limit in _MAX_IDS.items():
            if (count := len(getattr(self, name) or ())) > limit:
                raise ValueError(f"{name} has {count} ids; the limit is {limit}")
        if self.allowed_token_ids is not None and not self.allowed_token_ids:
            raise ValueError("allowed_token_ids is empty; None allows every token")
        stops = self.stop_strings
        if len(stops) > MAX_STOP_STRINGS:
            raise ValueError(f"stop has {len(stops)} strings; the limit is {MAX_STOP_STRINGS}")
        for stop in stops:
            if not isinstance(stop, str):
                raise TypeError(f"stop must hold strings, not {stop!r}; ids go in stop_token_ids")
            if not 0 < len(stop) <= MAX_STOP_LENGTH:
                raise ValueError(
                    f"a stop string has {len(stop)} characters; it must have 1 to {MAX_STOP_LENGTH}"
                )
        if stops and not self.detokenize:
            raise ValueError("stop strings need detokenize=True")
        if self.spaces_between_special_tokens:
            raise ValueError("spaces_between_special_tokens=True is not supported; none are added")
        if not all(map(callable, self.logits_processors or ())):
            raise TypeError("logits_processors must hold functions")
