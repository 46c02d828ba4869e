"""Checks prompts and makes them into requests, with the model's defaults and end ids."""

import copy
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from twinllm.engine.config import EngineConfig
from twinllm.engine.request_state import RequestState
from twinllm.engine.sampling_params import MODEL_DEFAULTED, SamplingParams
from twinllm.engine.tokenizer import Tokenizer
from twinllm.models.source import ModelSource

# A text, token ids, or vLLM's dict with "prompt" or "prompt_token_ids" and maybe "cache_salt".
Prompt = str | Sequence[int] | Mapping[str, Any]
Prompts = Prompt | Iterable[Prompt]
Params = SamplingParams | Sequence[SamplingParams] | None

_DICT_KEYS = ("prompt", "prompt_token_ids", "cache_salt")


class _Draft(NamedTuple):
    text: str | None
    ids: list[int] | None  # None while the text is still to be encoded.
    params: SamplingParams


class RequestBuilder:
    def __init__(
        self, source: ModelSource, config: EngineConfig, tokenizer: Tokenizer | None
    ) -> None:
        self._tokenizer = tokenizer
        self._max_model_len = config.model.max_seq_len
        self._seeds = None if config.args.seed is None else random.Random(config.args.seed)
        generation = source.read_json("generation_config.json")
        ids = _end_ids(generation) or _end_ids(source.config)
        if tokenizer is not None and tokenizer.end_id is not None:
            ids.add(tokenizer.end_id)
        self._end_ids = sorted(token for token in ids if 0 <= token < config.model.vocab_size)
        honoured = generation if config.args.generation_config == "auto" else {}
        self._defaults = _sampling_defaults(honoured)
        try:
            self._default_params = SamplingParams(
                max_tokens=honoured.get("max_new_tokens") or SamplingParams.max_tokens,
                **self._defaults,
            )
        except (TypeError, ValueError) as error:
            raise ValueError(f"generation_config.json of {source.name}: {error}") from None

    @property
    def default_params(self) -> SamplingParams:
        return copy.copy(self._default_params)

    @property
    def tokenizer(self) -> Tokenizer:
        if self._tokenizer is None:
            raise ValueError("text needs a tokenizer, but skip_tokenizer_init is set")
        return self._tokenizer

    def encode(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        self.tokenizer.check_text(text, self._max_model_len)
        return self.tokenizer.encode([text], add_special_tokens=add_special_tokens)[0]

    def build(self, prompts: Prompts, params: Params, *, streamed: bool) -> list[RequestState]:
        """Raises for the first bad prompt, with its index."""
        listed, drafts, states = _as_list(prompts), [], []
        for index, one in enumerate(self._one_for_each(params, len(listed))):
            with naming_prompt(index):
                drafts.append(self._draft(listed[index], one))
        # Texts are encoded together, which the tokenizer does on several threads.
        texts = [draft.text for draft in drafts if draft.ids is None and draft.text is not None]
        encoded = iter(self.tokenizer.encode(texts) if texts else ())
        for index, draft in enumerate(drafts):
            with naming_prompt(index):
                ids = next(encoded) if draft.ids is None else draft.ids
                states.append(self._state(index, draft, ids, streamed))
        return states

    def _one_for_each(self, params: Params, count: int) -> list[SamplingParams]:
        """Copies, so that the caller may change theirs while the requests run."""
        if params is None or isinstance(params, SamplingParams):
            return [copy.copy(params or self._default_params)] * count
        if not all(isinstance(one, SamplingParams) for one in params):
            raise TypeError(f"sampling_params must be SamplingParams, not {params!r:.80}")
        if len(params) != count:
            raise ValueError(f"there are {count} prompts but {len(params)} SamplingParams")
        return [copy.copy(one) for one in params]

    def _draft(self, prompt: Prompt, params: SamplingParams) -> _Draft:
        text: str | None = None
        if isinstance(prompt, Mapping):
            if (salt := prompt.get("cache_salt")) is not None:
                params = replace(params, cache_salt=salt)
            text, prompt = prompt.get("prompt"), _content_of_dict(prompt)
        if not isinstance(prompt, str):
            return _Draft(text, _as_ids(prompt), params)
        self.tokenizer.check_text(prompt, self._max_model_len)
        return _Draft(prompt, None, params)

    def _state(self, index: int, draft: _Draft, ids: list[int], streamed: bool) -> RequestState:
        params = draft.params
        if params.stop and self._tokenizer is None:
            raise ValueError("stop strings need a tokenizer, but skip_tokenizer_init is set")
        defaults = self._defaults
        if self._seeds is not None:
            defaults = defaults | {"seed": self._seeds.getrandbits(64)}
        return RequestState(
            request=params.to_request(
                ids,
                end_ids=self._end_ids,
                defaults=defaults,
                streaming=streamed or bool(params.stop),
            ),
            params=params,
            prompt_index=index,
            prompt=draft.text,
            prompt_ids=ids,
            tokenizer=self._tokenizer if params.detokenize else None,
            is_streamed=streamed,
        )


@contextmanager
def naming_prompt(index: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"prompt {index}: {error}") from None
    except TypeError as error:
        raise TypeError(f"prompt {index}: {error}") from None


def _as_list(prompts: Prompts) -> list[Any]:
    if isinstance(prompts, str | bytes | Mapping):
        return [prompts]
    listed = list(prompts.tolist() if hasattr(prompts, "tolist") else prompts)
    return [listed] if listed and not isinstance(listed[0], Iterable) else listed


def _as_ids(ids: Any) -> list[int]:
    if isinstance(ids, bytes) or not (isinstance(ids, Sequence) or hasattr(ids, "tolist")):
        raise TypeError(f"a prompt is a string or a list of token ids, not {ids!r:.80}")
    if isinstance(ids, list):
        return ids
    return list(ids.tolist() if hasattr(ids, "tolist") else ids)


def _content_of_dict(prompt: Mapping[str, Any]) -> Any:
    for key in prompt.keys() - _DICT_KEYS:
        raise ValueError(f"the key {key!r} is not supported; these are: {', '.join(_DICT_KEYS)}")
    ids = prompt.get("prompt_token_ids")
    return prompt.get("prompt") if ids is None else ids


def _end_ids(config: Mapping[str, Any]) -> set[int]:
    ids = config.get("eos_token_id")
    return {token for token in (ids if isinstance(ids, list) else [ids]) if isinstance(token, int)}


def _sampling_defaults(generation: Mapping[str, Any]) -> dict[str, Any]:
    defaults = {
        name: generation[name] for name in MODEL_DEFAULTED if generation.get(name) is not None
    }
    if generation.get("do_sample") is False:
        defaults["temperature"] = 0.0
    return defaults
