"""Builds a decoder, writing each weight straight to its place on the device."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch

from twinllm.models.config import DecoderConfig
from twinllm.models.decoder import Decoder, Layer
from twinllm.models.linear import Linear
from twinllm.models.weights import Weights

_EMBEDDING = "embed_tokens.weight"
_HEAD = "lm_head.weight"


@dataclass(frozen=True)
class DecoderLoader:
    config: DecoderConfig
    weights: Weights
    dtype: torch.dtype
    device: torch.device

    def load(self, max_positions: int, on_layer: Callable[[], None] = lambda: None) -> Decoder:
        """`on_layer` is called after each layer, and may raise to give up."""
        embedding, head = self._embedding_and_head()
        layers = []
        for index in range(self.config.num_layers):
            layers.append(self._layer(index))
            on_layer()
        decoder = Decoder(
            config=self.config,
            embedding=embedding,
            cos_sin=self.config.rope.table(max_positions, self.config.head_size, self.device),
            layers=layers,
            final_norm=self._tensor("norm.weight", self.config.hidden_size),
            head=Linear(head),
        )
        if self.device.type == "cuda":
            torch.cuda.current_stream(self.device).synchronize()
        return decoder

    def _embedding_and_head(self) -> tuple[torch.Tensor, torch.Tensor]:
        shape = (self.config.vocab_size, self.config.hidden_size)
        if self.config.tied_embeddings and (name := self.weights.tied_name(_EMBEDDING, _HEAD)):
            table = self._tensor(name, *shape)
            return table, table
        return self._tensor(_EMBEDDING, *shape), self._tensor(_HEAD, *shape)

    def _layer(self, index: int) -> Layer:
        config = self.config
        hidden, inner = config.hidden_size, config.intermediate_size
        q, kv = config.num_heads * config.head_size, config.num_kv_heads * config.head_size
        layer = f"layers.{index}"
        attention, mlp = f"{layer}.self_attn", f"{layer}.mlp"

        qkv_rows = {f"{attention}.q_proj": q, f"{attention}.k_proj": kv, f"{attention}.v_proj": kv}
        qkv = self._linear(qkv_rows, hidden, bias=config.qkv_bias)
        qkv.take_norm(self._gain(f"{layer}.input_layernorm"), config.norm_eps)
        gate_up_rows = {f"{mlp}.gate_proj": inner, f"{mlp}.up_proj": inner}
        gate_up = self._linear(gate_up_rows, hidden, bias=config.mlp_bias, gated=True)
        gate_up.take_norm(self._gain(f"{layer}.post_attention_layernorm"), config.norm_eps)
        q_norm, k_norm = (
            self._tensor(f"{attention}.{name}.weight", config.head_size) if config.qk_norm else None
            for name in ("q_norm", "k_norm")
        )
        return Layer(
            qkv=qkv,
            q_norm=q_norm,
            k_norm=k_norm,
            window=config.windows[index],
            output=self._linear({f"{attention}.o_proj": hidden}, q, bias=config.output_bias),
            gate_up=gate_up,
            down=self._linear({f"{mlp}.down_proj": hidden}, inner, bias=config.mlp_bias),
        )

    def _linear(
        self, rows: Mapping[str, int], columns: int, *, bias: bool, gated: bool = False
    ) -> Linear:
        """Several of the checkpoint's layers, each with its number of `rows`, stacked as one."""

        def stacked(suffix: str, *trailing: int) -> torch.Tensor:
            whole = torch.empty(sum(rows.values()), *trailing, dtype=self.dtype, device=self.device)
            for name, part in zip(rows, torch.split(whole, list(rows.values())), strict=True):
                self.weights.fill(f"{name}.{suffix}", part)
            return whole

        return Linear(stacked("weight", columns), stacked("bias") if bias else None, gated=gated)

    def _gain(self, norm: str) -> torch.Tensor:
        return self._tensor(f"{norm}.weight", self.config.hidden_size, dtype=torch.float32)

    def _tensor(self, name: str, *shape: int, dtype: torch.dtype | None = None) -> torch.Tensor:
        tensor = torch.empty(shape, dtype=dtype or self.dtype, device=self.device)
        self.weights.fill(name, tensor)
        return tensor
