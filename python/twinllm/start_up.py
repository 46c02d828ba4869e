"""From the arguments of `LLM` to a running engine. Whatever can be refused is refused first."""

import os
from functools import partial
from typing import NamedTuple

import torch

from twinllm.engine.args import EPLB_STEP_INTERVAL, EngineArgs
from twinllm.engine.config import EngineConfig
from twinllm.engine.engine import Engine, MakeRunner
from twinllm.engine.hand_over import TransferRunner
from twinllm.engine.prompts import RequestBuilder
from twinllm.engine.runner import Runner
from twinllm.engine.tokenizer import Tokenizer
from twinllm.models.data_types import choose_dtype
from twinllm.models.definition import ModelDefinition, define_model, with_expert_parallel
from twinllm.models.expert_parallel import ExpertParallel
from twinllm.models.fingerprint import fingerprint
from twinllm.models.source import ModelSource
from twinllm.ranks.place import device_of_rank, find_world
from twinllm.ranks.runner import RankRunner, follow
from twinllm.transfer.config import KVTransferConfig


class Started(NamedTuple):
    config: EngineConfig
    builder: RequestBuilder
    engine: Engine


def start(
    model: str | os.PathLike[str], args: EngineArgs, transfer: KVTransferConfig | None
) -> Started:
    """On a rank other than 0 it serves rank 0, and never returns."""
    _check_transfer(transfer, args)
    world = find_world(args.tensor_parallel_size)
    device = device_of_rank(args.device, world)
    source = _source(model, args.revision, args)
    dtype = choose_dtype(args.dtype, source.config)
    definition = _define(source, args, device, dtype)
    config = EngineConfig.settle(args, definition.shape, device, dtype, world)
    if world.rank != 0:
        follow(source, definition, config)
    builder = RequestBuilder(source, config, _load_tokenizer(source, args))
    make_runner: MakeRunner = Runner
    if world.is_tensor_parallel:
        make_runner = partial(RankRunner, source)
    elif transfer is not None:
        model_id = fingerprint(source, args.load_format, device)
        make_runner = partial(TransferRunner, transfer, model_id)
    return Started(config, builder, Engine(definition, config, make_runner))


def _define(
    source: ModelSource, args: EngineArgs, device: torch.device, dtype: torch.dtype
) -> ModelDefinition:
    definition = define_model(
        source,
        dummy=args.load_format == "dummy",
        safetensors_only=args.load_format == "safetensors",
        model_impl=args.model_impl,
        trust_remote_code=args.trust_remote_code,
        on_tensor_cores=device.type == "cuda" and dtype.itemsize == 2,
        ranks=args.tensor_parallel_size,
    )
    if not args.enable_expert_parallel:
        return definition
    interval = (args.eplb_step_interval or EPLB_STEP_INTERVAL) if args.enable_eplb else None
    settings = ExpertParallel(args.num_redundant_experts, interval)
    return with_expert_parallel(definition, settings, args.tensor_parallel_size)


def _check_transfer(transfer: object, args: EngineArgs) -> None:
    if not isinstance(transfer, KVTransferConfig | None):
        raise TypeError(f"kv_transfer must be a KVTransferConfig, not {transfer!r:.80}")
    if transfer is not None and args.tensor_parallel_size != 1:
        raise ValueError("kv_transfer moves one rank's cache, so it needs tensor_parallel_size=1")


def _source(name: str | os.PathLike[str], revision: str | None, args: EngineArgs) -> ModelSource:
    return ModelSource(
        name,
        revision,
        overrides=args.json_object("hf_overrides"),
        cache_dir=args.download_dir,
        token=args.hf_token,
    )


def _load_tokenizer(model: ModelSource, args: EngineArgs) -> Tokenizer | None:
    if args.skip_tokenizer_init:
        return None
    source = model
    if args.tokenizer is not None or args.tokenizer_revision is not None:
        source = _source(args.tokenizer or model.name, args.tokenizer_revision, args)
    return Tokenizer(source, trust_remote_code=args.trust_remote_code)
