"""The bodies of requests. The types are checked here, and the ranges by `SamplingParams`."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    StrictInt,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError, from_json

from twinllm.engine.sampling_params import SamplingParams
from twinllm.server.errors import ApiError
from twinllm.server.settings import (
    MAX_ALLOWED_IDS,
    MAX_BAD_WORD_LENGTH,
    MAX_BAD_WORDS,
    MAX_MESSAGES,
    MAX_N,
)

Int32 = Annotated[int, Field(ge=-(2**31), lt=2**31)]
# Each list stops at its first error, which bounds the work that a long bad one makes.
TokenIds = Annotated[list[StrictInt], Field(fail_fast=True)]
Texts = Annotated[list[str], Field(fail_fast=True)]
_BadWords = Annotated[
    list[Annotated[str, Field(max_length=MAX_BAD_WORD_LENGTH)]],
    Field(fail_fast=True, max_length=MAX_BAD_WORDS),
]
_Neutral = Mapping[str, tuple[object, ...]]


class OutputLimits(NamedTuple):
    default: int | None  # For a request that sets no limit.
    most: int | None  # Whatever a request sets.


def _false_as_null(value: object) -> object:
    return None if value is False else value


def _text_as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


class _Object(BaseModel):
    """Null stands for a field's default. An unsupported field passes only at a neutral value."""

    neutral: ClassVar[_Neutral] = {}

    @model_validator(mode="before")
    @classmethod
    def _keep_supported(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        fields, kept = cls.model_fields, {}
        for name, value in given.items():
            if value is None:
                continue
            if name in fields:
                kept[name] = value
            elif value not in (neutral := cls.neutral.get(name, ())):
                hint = f", except as {json.dumps(neutral[0])}" if neutral else ""
                raise PydanticCustomError("unsupported", f"is not supported{hint}", {"field": name})
        return kept


class StreamOptions(_Object):
    neutral: ClassVar[_Neutral] = {"include_obfuscation": (False,)}

    include_usage: bool = False
    continuous_usage_stats: bool = False


class GenerationRequest(_Object):
    """What the two endpoints share."""

    neutral: ClassVar[_Neutral] = {
        "best_of": (1,),
        "response_format": ({"type": "text"},),
        "use_beam_search": (False,),
        "length_penalty": (1,),
        "early_stopping": (False,),
        "spaces_between_special_tokens": (False,),
    }

    model: str | None = None
    stream: bool = False
    stream_options: StreamOptions | None = None
    add_special_tokens: bool = True
    return_token_ids: bool = False
    return_tokens_as_token_ids: bool = False
    user: str | None = None  # A label for the caller's own use.

    n: Annotated[int, Field(le=MAX_N, ge=1)] = 1
    temperature: float | None = None
    top_k: Int32 | None = None
    top_p: float | None = None
    min_p: float | None = None
    seed: Annotated[int, Field(ge=-(2**63), lt=2**64)] | None = None
    repetition_penalty: float | None = None
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    logit_bias: Annotated[dict[int, float], Field(fail_fast=True)] | None = None
    allowed_token_ids: Annotated[TokenIds, Field(max_length=MAX_ALLOWED_IDS)] | None = None
    bad_words: _BadWords | None = None
    max_tokens: Int32 | None = None
    max_completion_tokens: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    min_tokens: Int32 = 0
    stop: Annotated[Texts, BeforeValidator(_text_as_list)] | None = None
    stop_token_ids: TokenIds | None = None
    ignore_eos: bool = False
    prompt_logprobs: Int32 | None = None
    skip_special_tokens: bool = True
    include_stop_str_in_output: bool = False
    priority: Int32 = 0
    cache_salt: str | None = None

    @classmethod
    def parse(cls, body: bytes) -> Self:
        try:
            given = from_json(body)
        except ValueError as error:
            raise ApiError(400, f"the body is not valid JSON: {error}") from None
        if not isinstance(given, dict):
            raise ApiError(400, "the body must be a JSON object")
        try:
            request = cls.model_validate(given)
        except ValidationError as error:
            raise _naming_field(error) from None
        if request.stream_options is not None and not request.stream:
            raise refusal("stream_options", "needs stream to be true")
        if request.prompt_logprobs is not None and request.stream:
            raise refusal("prompt_logprobs", "cannot be streamed")
        return request

    @property
    def num_prompts(self) -> int:
        return 1

    @property
    def echoes(self) -> bool:
        return False

    def _max_tokens(self, limits: OutputLimits, fallback: int | None) -> int | None:
        wanted = (self.max_completion_tokens, self.max_tokens, limits.default, fallback)
        first = next((count for count in wanted if count is not None), None)
        return first if first is None or limits.most is None else min(first, limits.most)

    def _sampling_params(self, **own: Any) -> SamplingParams:
        # OpenAI's seed is a signed integer, and vLLM takes -1 for none.
        own["seed"] = None if self.seed is None or self.seed == -1 else self.seed % 2**64
        return SamplingParams(**{name: getattr(self, name) for name in _SAMPLING_FIELDS} | own)


_SAMPLING_FIELDS = GenerationRequest.model_fields.keys() & SamplingParams.__annotations__.keys()


class CompletionRequest(GenerationRequest):
    neutral: ClassVar[_Neutral] = {**GenerationRequest.neutral, "suffix": ("",)}

    prompt: Texts | Annotated[list[TokenIds], Field(fail_fast=True)]
    echo: bool = False
    logprobs: Annotated[Int32 | None, BeforeValidator(_false_as_null)] = None

    @field_validator("prompt", mode="wrap")
    @classmethod
    def _as_several(cls, given: object, validate: Any) -> object:
        is_several = isinstance(given, list) and given and isinstance(given[0], str | list)
        try:
            return validate(given if is_several else [given])
        except ValidationError:
            raise PydanticCustomError(
                "prompt", "must be a string, a list of token ids, or a list of either"
            ) from None

    @property
    def num_prompts(self) -> int:
        return len(self.prompt)

    @property
    def echoes(self) -> bool:
        return self.echo

    @property
    def only_echoes(self) -> bool:
        """Whether it scores the prompt and generates nothing."""
        return self.echo and self.max_tokens == 0

    def sampling_params(self, limits: OutputLimits) -> SamplingParams:
        echoes_logprobs = self.echo and self.prompt_logprobs is None
        return self._sampling_params(
            max_tokens=1
            if self.only_echoes
            else self._max_tokens(limits, SamplingParams.max_tokens),
            logprobs=self.logprobs,
            prompt_logprobs=self.logprobs if echoes_logprobs else self.prompt_logprobs,
        )


class TextPart(_Object):
    type: Literal["text"]
    text: str

    @model_validator(mode="before")
    @classmethod
    def _refuse_other_kinds(cls, given: object) -> object:
        if isinstance(given, dict) and (kind := given.get("type", "text")) != "text":
            raise PydanticCustomError(
                "part", "{kind} is not supported; only text is", {"kind": f"{kind!r:.40}"}
            )
        return given


def _text_as_parts(content: object) -> object:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class ChatMessage(_Object):
    neutral: ClassVar[_Neutral] = {"tool_calls": ([],), "annotations": ([],)}

    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[list[TextPart], Field(fail_fast=True), BeforeValidator(_text_as_parts)]
    name: str | None = None

    def for_template(self) -> dict[str, Any]:
        # Templates know instructions as "system", and some drop a role that they do not know.
        role = "system" if self.role == "developer" else self.role
        message = {"role": role, "content": [part.text for part in self.content]}
        return message if self.name is None else message | {"name": self.name}


class ChatRequest(GenerationRequest):
    neutral: ClassVar[_Neutral] = {
        **GenerationRequest.neutral,
        "tools": ([],),
        "functions": ([],),
        # With no tools, these choose nothing.
        "tool_choice": ("none", "auto"),
        "function_call": ("none", "auto"),
        "parallel_tool_calls": (True, False),
        "modalities": (["text"],),
        "store": (False,),
        "metadata": ({},),
        "service_tier": ("auto", "default"),
        "verbosity": ("medium",),
        "echo": (False,),
        "documents": ([],),
        "include_reasoning": (True,),  # No reasoning is split off, so the content has it.
    }

    messages: Annotated[list[ChatMessage], Field(fail_fast=True, max_length=MAX_MESSAGES)]
    logprobs: bool = False
    top_logprobs: Int32 = 0
    add_special_tokens: bool = False
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    chat_template_kwargs: dict[str, Any] | None = None
    # The two labels that OpenAI has split `user` into.
    safety_identifier: str | None = None
    prompt_cache_key: str | None = None

    def sampling_params(self, limits: OutputLimits) -> SamplingParams:
        if self.top_logprobs and not self.logprobs:
            raise refusal("top_logprobs", "needs logprobs to be true")
        return self._sampling_params(
            max_tokens=self._max_tokens(limits, None),
            logprobs=self.top_logprobs if self.logprobs else None,
        )


def refusal(field: str, reason: str) -> ApiError:
    return ApiError(400, f"{field} {reason}", param=field)


def _naming_field(error: ValidationError) -> ApiError:
    first = error.errors(include_url=False)[0]
    path = [*first["loc"], *filter(None, [first.get("ctx", {}).get("field")])]
    field = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)[1:]
    if first["type"] == "missing":
        return refusal(field, "is required")
    if first["type"] in ("unsupported", "prompt"):
        return refusal(field, first["msg"])
    given = "" if isinstance(first["input"], dict | list) else f", got {first['input']!r:.80}"
    return ApiError(400, f"{field}: {first['msg']}{given}", param=field)
