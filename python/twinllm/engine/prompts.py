"""Checks prompts and makes them into requests, with the model's defaults and end ids."""

import hashlib
import random
import secrets
from collections.abc import Iterable, Mapping, Sequence
from numbers import Number
from typing import Any, NamedTuple, cast

import numpy as np
import torch

from twinllm.bindings.executor import ContextPhaseParams, Request, RequestType
from twinllm.engine.bad_words import spell_bad_words
from twinllm.engine.config import EngineConfig
from twinllm.engine.model_defaults import ModelDefaults
from twinllm.engine.prepared_params import PreparedParams, Processor
from twinllm.engine.prompt_ids import PromptIds
from twinllm.engine.request_state import RequestState
from twinllm.engine.sampling_params import SamplingParams, core_priority
from twinllm.engine.stop_strings import StopStrings
from twinllm.engine.tokenizer import Tokenizer
from twinllm.models.source import ModelSource

# A text, token ids, or vLLM's dict with "prompt" or "prompt_token_ids" and maybe "cache_salt".
# A "ticket" in the dict stands for the prompt that it was issued for.
Prompt = str | Sequence[int] | Mapping[str, Any]
Prompts = Prompt | Iterable[Prompt]
Params = SamplingParams | Sequence[SamplingParams] | None

_DICT_KEYS = ("prompt", "prompt_token_ids", "cache_salt", "ticket")


class _Draft(NamedTuple):
    text: str | None
    ids: Sequence[int] | None  # None while the text is still to be encoded.
    cache_salt: str | None = None  # In place of that in the params.
    prefilled: ContextPhaseParams | None = None


class RequestBuilder:
    def __init__(
        self, source: ModelSource, config: EngineConfig, tokenizer: Tokenizer | None
    ) -> None:
        self._tokenizer = tokenizer
        self._max_model_len = config.model.max_seq_len
        self._vocab_size = config.model.vocab_size
        # Graphs run without the GIL, so logprobs that come step by step become objects meanwhile.
        self._streams_logprobs = config.device.type == "cuda" and not config.args.enforce_eager
        self._salt_prefix: str | None = None
        self._seeds = None if config.args.seed is None else random.Random(config.args.seed)
        self._defaults = ModelDefaults(source, config, tokenizer)

    @property
    def default_params(self) -> SamplingParams:
        return self._defaults.params.clone()

    @property
    def max_new_tokens(self) -> int | None:
        return self._defaults.max_new_tokens

    @property
    def tokenizer(self) -> Tokenizer:
        if self._tokenizer is None:
            raise ValueError("text needs a tokenizer, but skip_tokenizer_init is set")
        return self._tokenizer

    def encode(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        self.tokenizer.check_text(text, self._max_model_len)
        return next(self.tokenizer.encode([text], add_special_tokens=add_special_tokens))

    def forget_prefixes(self) -> None:
        """Salts later requests anew, so that they match no block of an earlier one."""
        self._salt_prefix = secrets.token_hex(8)

    def build(
        self,
        prompts: Prompts,
        params: Params,
        *,
        streamed: bool,
        priority: Sequence[int] | None = None,
        add_special_tokens: bool = True,
    ) -> list[RequestState]:
        """Raises for the first bad prompt, with its index."""
        listed, drafts, states = _as_list(prompts), [], []
        if priority is not None and len(priority) != len(listed):
            raise ValueError(f"there are {len(listed)} prompts but {len(priority)} priorities")
        prepared = self._one_for_each(params, len(listed), streamed)
        for index, prompt in enumerate(listed):
            with naming_prompt(index):
                drafts.append(self._draft(prompt, prepared[index].params))
        # Texts are encoded together, which the tokenizer does on several threads.
        texts = [draft.text for draft in drafts if draft.ids is None and draft.text is not None]
        encoded = iter(
            self.tokenizer.encode(texts, add_special_tokens=add_special_tokens) if texts else ()
        )
        for index, draft in enumerate(drafts):
            with naming_prompt(index):
                ids = next(encoded) if draft.ids is None else draft.ids
                state = self._state(index, draft, ids, prepared[index], streamed)
                if priority is not None:
                    state.request.priority = core_priority(priority[index])
                states.append(state)
        return states

    def _one_for_each(self, params: Params, count: int, streamed: bool) -> list[PreparedParams]:
        if params is None or isinstance(params, SamplingParams):
            return [self._prepared(params or self._defaults.params, streamed)] * count
        listed = list(params) if isinstance(params, Iterable) else [params]
        if not all(isinstance(one, SamplingParams) for one in listed):
            raise TypeError(f"sampling_params must be SamplingParams, not {params!r:.80}")
        if len(listed) != count:
            raise ValueError(f"there are {count} prompts but {len(listed)} SamplingParams")
        prepared: dict[int, PreparedParams] = {}
        for index, one in enumerate(listed):
            if id(one) not in prepared:
                with naming_prompt(index):
                    prepared[id(one)] = self._prepared(one, streamed)
        return [prepared[id(one)] for one in listed]

    def _prepared(self, given: SamplingParams, streamed: bool) -> PreparedParams:
        params = given.clone()
        params.check_python_fields()  # They may have been set since the constructor did.
        if params.stop and self._tokenizer is None:
            raise ValueError("stop strings need a tokenizer, but skip_tokenizer_init is set")
        spelled = []
        if words := params.bad_words:
            spelled = spell_bad_words(words, self.tokenizer, self._max_model_len, self._vocab_size)
        request = params.to_request(
            end_ids=self._defaults.end_ids,
            defaults=self._defaults.sampling,
            bad_words=spelled,
            streaming=streamed
            or bool(params.stop)
            or (self._streams_logprobs and params.wants_logprobs),
        )
        params.logit_bias = params.allowed_token_ids = params.bad_words = None  # The core has them.
        stops = StopStrings(params.stop_strings) if params.stop else None
        return PreparedParams(
            params, request, stops, [*map(Processor, params.logits_processors or ())]
        )

    def _draft(self, prompt: Prompt, params: SamplingParams) -> _Draft:
        text = salt = None
        if isinstance(prompt, Mapping):
            text, salt = prompt.get("prompt"), prompt.get("cache_salt")
            content = _content_of_dict(prompt)
            if "ticket" in prompt:
                return _draft_of_ticket(prompt, params.cache_salt if salt is None else salt)
            prompt = content
        if not isinstance(prompt, str):
            return _Draft(text, _as_ids(prompt), salt)
        self.tokenizer.check_text(prompt, self._max_model_len)
        return _Draft(prompt, None, salt)

    def _request(self, draft: _Draft, ids: Sequence[int], prepared: PreparedParams) -> Request:
        request = prepared.request.with_prompt(ids)
        if draft.cache_salt is not None:
            request.cache_salt = draft.cache_salt
        if self._salt_prefix is not None:
            salt = f"{self._salt_prefix}{request.cache_salt or ''}".encode()
            request.cache_salt = hashlib.sha256(salt).hexdigest()
        if self._seeds is not None:
            seed = self._seeds.getrandbits(64)
            if prepared.params.seed is None:
                request.sampling_config.seed = seed
        if draft.prefilled is not None:
            request.request_type = RequestType.GENERATION_ONLY
            request.context_phase_params = draft.prefilled
        return request

    def _state(
        self,
        index: int,
        draft: _Draft,
        ids: Sequence[int],
        prepared: PreparedParams,
        streamed: bool,
    ) -> RequestState:
        request = self._request(draft, ids, prepared)
        return RequestState(
            request=request,
            prepared=prepared,
            prompt_index=index,
            prompt=draft.text,
            prompt_ids=PromptIds(request, ids),
            tokenizer=self._tokenizer if prepared.params.detokenize else None,
            is_streamed=streamed,
        )


class naming_prompt:
    """Puts the prompt's index in an error. A generator would cost as much as the work inside."""

    def __init__(self, index: int) -> None:
        self._index = index

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, (ValueError, TypeError)):
            kind = ValueError if isinstance(error, ValueError) else TypeError
            raise kind(f"prompt {self._index}: {error}") from None


def _as_list(prompts: Prompts) -> list[Any]:
    if isinstance(prompts, str | bytes | Mapping) or (isinstance(prompts, range) and prompts):
        return [prompts]
    if not isinstance(prompts, Iterable):
        raise TypeError(f"prompts must be one prompt or a list of them, not {prompts!r:.80}")
    has_rows = getattr(prompts, "ndim", 1) == 2
    listed = list(prompts.tolist() if hasattr(prompts, "tolist") and not has_rows else prompts)
    return [listed] if listed and isinstance(listed[0], Number) else listed


def _as_ids(ids: Any) -> Sequence[int]:
    """What the core reads by itself is passed on as it is."""
    if isinstance(ids, (list, tuple, range)):
        return ids
    if isinstance(ids, torch.Tensor):
        ids = ids.numpy(force=True)
    if type(ids) is np.ndarray and ids.dtype.kind in "iu" and ids.dtype.isnative:
        return cast("Sequence[int]", ids)
    if isinstance(ids, bytes) or not (isinstance(ids, Sequence) or hasattr(ids, "tolist")):
        raise TypeError(f"a prompt is a string or a list of token ids, not {ids!r:.80}")
    return list(ids.tolist() if hasattr(ids, "tolist") else ids)


def _content_of_dict(prompt: Mapping[str, Any]) -> Any:
    for key in prompt.keys() - _DICT_KEYS:
        if prompt[key] is not None:
            known = ", ".join(_DICT_KEYS)
            raise ValueError(f"the key {key!r} is not supported; these are: {known}")
    if isinstance(ids := prompt.get("prompt_token_ids"), str):
        raise TypeError(f"prompt_token_ids must be a list of ids, not {ids!r:.80}")
    return prompt.get("prompt") if ids is None else ids


def _draft_of_ticket(prompt: Mapping[str, Any], salt: str | None) -> _Draft:
    if not isinstance(ticket := prompt["ticket"], bytes):
        raise TypeError(
            f"a ticket is the bytes from a finished prefill, not {type(ticket).__name__}"
        )
    prefilled = ContextPhaseParams.from_bytes(ticket)
    given = prompt.get("prompt_token_ids")
    ids = prefilled.prompt_token_ids() if given is None else _as_ids(given)
    return _Draft(prompt.get("prompt"), ids, salt or prefilled.cache_salt() or salt, prefilled)
