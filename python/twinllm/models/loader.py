"""Builds a decoder, writing each weight straight to its place on the device."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import torch

from twinllm.models.config import DecoderConfig
from twinllm.models.decoder import Decoder, Layer, Mlp
from twinllm.models.expert_parallel import ExpertParallel, ExpertPlacement
from twinllm.models.experts import Experts
from twinllm.models.experts_loader import ExpertsLoader
from twinllm.models.linear import Linear
from twinllm.models.weights import Shard, Weights
from twinllm.models.world import ALONE, World

_EMBEDDING = "embed_tokens.weight"
_HEAD = "lm_head.weight"


@dataclass(frozen=True)
class DecoderLoader:
    config: DecoderConfig
    weights: Weights
    dtype: torch.dtype
    device: torch.device
    world: World = ALONE
    expert_parallel: ExpertParallel | None = None

    def load(self, max_positions: int, on_layer: Callable[[], None] = lambda: None) -> Decoder:
        """`on_layer` is called after each layer, and may raise to give up."""
        embedding, head = self._embedding_and_head()
        layers = []
        for index in range(self.config.num_layers):
            layers.append(self._layer(index))
            on_layer()
        decoder = Decoder(
            config=self._own_config(),
            world=self.world,
            embedding=embedding,
            cos_sin=self.config.rope.table(max_positions, self.config.head_size, self.device),
            layers=layers,
            final_norm=self._tensor("norm.weight", self.config.hidden_size),
            head=Linear(head),
        )
        if self.device.type == "cuda":
            torch.cuda.current_stream(self.device).synchronize()
        return decoder

    def _own_config(self) -> DecoderConfig:
        """With the sizes of this rank's shard."""
        config = self.config
        heads = self.world.heads(config.num_heads, config.num_kv_heads)
        return replace(
            config,
            num_heads=len(heads.query),
            num_kv_heads=len(heads.kv),
            intermediate_size=len(self.world.columns(config.intermediate_size)),
        )

    def _embedding_and_head(self) -> tuple[torch.Tensor, torch.Tensor]:
        shape = (self.config.vocab_size, self.config.hidden_size)
        if self.world.rank != 0:
            nothing = torch.empty(0, shape[1], dtype=self.dtype, device=self.device)
            return nothing, nothing
        if self.config.tied_embeddings and (name := self.weights.tied_name(_EMBEDDING, _HEAD)):
            table = self._tensor(name, *shape)
            return table, table
        return self._tensor(_EMBEDDING, *shape), self._tensor(_HEAD, *shape)

    def _layer(self, index: int) -> Layer:
        config = self.config
        heads = self.world.heads(config.num_heads, config.num_kv_heads)
        q = self._of_heads(heads.query, config.num_heads)
        kv = self._of_heads(heads.kv, config.num_kv_heads)
        layer = f"layers.{index}"
        attention = f"{layer}.self_attn"

        qkv_rows = {f"{attention}.q_proj": q, f"{attention}.k_proj": kv, f"{attention}.v_proj": kv}
        qkv = self._from_residual(qkv_rows, bias=config.qkv_bias)
        qkv.take_norm(self._gain(f"{layer}.input_layernorm"), config.norm_eps)
        is_sparse = config.experts is not None and index in config.experts.layers
        mlp = self._experts(layer) if is_sparse else self._mlp(layer)
        q_norm, k_norm = (
            self._tensor(f"{attention}.{name}.weight", config.head_size) if config.qk_norm else None
            for name in ("q_norm", "k_norm")
        )
        return Layer(
            qkv=qkv,
            q_norm=q_norm,
            k_norm=k_norm,
            window=config.windows[index],
            output=self._to_residual(f"{attention}.o_proj", q, bias=config.output_bias),
            mlp=mlp,
        )

    def _mlp(self, layer: str) -> Mlp:
        config, mlp = self.config, f"{layer}.mlp"
        inner = Shard(self.world.columns(config.intermediate_size), config.intermediate_size)
        gate_up_rows = {f"{mlp}.gate_proj": inner, f"{mlp}.up_proj": inner}
        gate_up = self._from_residual(gate_up_rows, bias=config.mlp_bias, gated=True)
        gate_up.take_norm(self._gain(f"{layer}.post_attention_layernorm"), config.norm_eps)
        return Mlp(gate_up, self._to_residual(f"{mlp}.down_proj", inner, bias=config.mlp_bias))

    def _experts(self, layer: str) -> Experts:
        experts = self.config.experts
        assert experts is not None
        placement = self._placement
        ids = placement.first_ids if placement else range(experts.count)
        columns = range(experts.width) if placement else self.world.columns(experts.width)
        loader = ExpertsLoader(experts, self.weights, self.dtype, ids, columns)
        gain = self._gain(f"{layer}.post_attention_layernorm")
        loaded = loader.load(layer, gain, self.config.norm_eps)
        return placement.adopt(loaded) if placement else loaded

    @cached_property
    def _placement(self) -> ExpertPlacement | None:
        if self.expert_parallel is None or self.config.experts is None:
            return None
        return ExpertPlacement(self.expert_parallel, self.config.experts, self.world)

    def _of_heads(self, heads: range, num_heads: int) -> Shard:
        size = self.config.head_size
        return Shard(range(heads.start * size, heads.stop * size), num_heads * size)

    def _from_residual(
        self, rows: Mapping[str, Shard], *, bias: bool, gated: bool = False
    ) -> Linear:
        """This rank's `rows` of several of the checkpoint's layers, stacked as one."""
        sizes = [len(shard.part) for shard in rows.values()]

        def stacked(suffix: str, *trailing: int) -> torch.Tensor:
            whole = torch.empty(sum(sizes), *trailing, dtype=self.dtype, device=self.device)
            for name, part in zip(rows, torch.split(whole, sizes), strict=True):
                self.weights.fill(f"{name}.{suffix}", part, rows[name])
            return whole

        weight = stacked("weight", self.config.hidden_size)
        return Linear(weight, stacked("bias") if bias else None, gated=gated)

    def _to_residual(self, name: str, columns: Shard, *, bias: bool) -> Linear:
        """This rank's `columns` of a layer. The ranks' results are summed, so one has the bias."""
        hidden = self.config.hidden_size
        weight = torch.empty(hidden, len(columns.part), dtype=self.dtype, device=self.device)
        self.weights.fill(f"{name}.weight", weight, replace(columns, dim=1))
        has_bias = bias and self.world.rank == 0
        return Linear(weight, self._tensor(f"{name}.bias", hidden) if has_bias else None)

    def _gain(self, norm: str) -> torch.Tensor:
        return self._tensor(f"{norm}.weight", self.config.hidden_size, dtype=torch.float32)

    def _tensor(self, name: str, *shape: int, dtype: torch.dtype | None = None) -> torch.Tensor:
        tensor = torch.empty(shape, dtype=dtype or self.dtype, device=self.device)
        self.weights.fill(name, tensor)
        return tensor
