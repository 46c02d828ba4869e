"""What a model's `generation_config.json` gives its requests."""

from collections.abc import Mapping
from typing import Any

from twinllm.engine.config import EngineConfig
from twinllm.engine.sampling_params import MODEL_DEFAULTED, SamplingParams
from twinllm.engine.tokenizer import Tokenizer
from twinllm.models.source import ModelSource


class ModelDefaults:
    end_ids: list[int]
    sampling: dict[str, Any]
    """For the fields of `SamplingParams` that are left at None."""
    params: SamplingParams
    """For a call that gives none."""

    def __init__(
        self, source: ModelSource, config: EngineConfig, tokenizer: Tokenizer | None
    ) -> None:
        text_config = source.config.get("text_config") or {}
        # Checkpoints from before generation_config.json keep its keys in their config.
        generation = source.read_json("generation_config.json") or source.config
        ids = _end_ids(generation) or _end_ids(source.config) or _end_ids(text_config)
        if tokenizer is not None and tokenizer.end_id is not None:
            ids.add(tokenizer.end_id)
        self.end_ids = sorted(token for token in ids if 0 <= token < config.model.vocab_size)
        honoured = generation if config.args.generation_config == "auto" else {}
        if generation is source.config and not generation.get("do_sample"):
            honoured = {}  # Such configs spell out transformers' own defaults, which mean nothing.
        honoured = _overridden(honoured, config.args.json_object("override_generation_config"))
        self.sampling = _sampling_defaults(honoured)
        self.max_new_tokens: int | None = honoured.get("max_new_tokens") or None
        try:
            self.params = SamplingParams(
                max_tokens=self.max_new_tokens or SamplingParams.max_tokens,
                **self.sampling,
            )
        except (TypeError, ValueError) as error:
            raise ValueError(f"generation_config.json of {source.name}: {error}") from None


def _end_ids(config: Mapping[str, Any]) -> set[int]:
    ids = config.get("eos_token_id")
    return {token for token in (ids if isinstance(ids, list) else [ids]) if isinstance(token, int)}


def _overridden(generation: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    known = (*MODEL_DEFAULTED, "do_sample", "max_new_tokens")
    for key in sorted(overrides.keys() - known):
        raise ValueError(
            f"override_generation_config does not support {key!r}; these are: {', '.join(known)}"
        )
    sampling = {"do_sample": True} if "temperature" in overrides else {}
    return {**generation, **sampling, **overrides}


def _sampling_defaults(generation: Mapping[str, Any]) -> dict[str, Any]:
    defaults = {
        name: generation[name] for name in MODEL_DEFAULTED if generation.get(name) is not None
    }
    if generation.get("do_sample") is False:
        defaults["temperature"] = 0.0
    return defaults
