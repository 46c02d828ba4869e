"""A step with a paged cache around it, and what attention should make of it."""

from dataclasses import dataclass

import torch
from kernel_testing import (
    assert_close,
    assert_frame_is_intact,
    assert_same,
    each_implementation,
    framed,
    normalized,
    poisoned,
    randn,
)

from twinllm.bindings import kernels

NORM_EPS = 0.25


@dataclass(frozen=True)
class Seq:
    query_len: int
    kv_len: int
    # (name, blocks) for each leading run of blocks. Sequences that name the same run share it.
    prefixes: tuple = ()


def decodes(*kv_lens, prefixes=()):
    return [Seq(1, kv_len, prefixes) for kv_len in kv_lens]


def shuffled_tables(sequences, block_size):
    """Returns the block tables and the size of a cache that has some blocks to spare."""
    numbers = {}
    tables = []
    for index, sequence in enumerate(sequences):
        names = [(name, i) for name, blocks in sequence.prefixes for i in range(blocks)]
        assert len(names) * block_size <= sequence.kv_len - sequence.query_len
        names += [(index, i) for i in range(-(-sequence.kv_len // block_size) - len(names))]
        tables.append([numbers.setdefault(name, len(numbers)) for name in names])
    # Block 0 stays NaN, since it is the one that a stray read is most likely to hit.
    order = (torch.randperm(len(numbers) + 2) + 1).tolist()
    return [[order[number] for number in table] for table in tables], len(order) + 1


@dataclass
class Case:
    """Every entry of the pool that no sequence has written is NaN, other layers included."""

    device: str
    dtype: torch.dtype
    sequences: list
    group: int = 2
    kv_heads: int = 2
    head_size: int = 64
    block_size: int = 16
    window: int = 0
    rotate: bool = True
    norm: bool = False
    padding: tuple = (0, 0)  # Tokens and sequences.
    margin: int = 8

    def __post_init__(self):
        like = {"dtype": self.dtype, "device": self.device}
        size, self.heads = self.head_size, self.group * self.kv_heads
        self.scale = 2.5 * size**-0.5  # Sharp enough for single keys to matter.
        tables, blocks = shuffled_tables(self.sequences, self.block_size)
        self.pool = poisoned(blocks, 2, 2, self.kv_heads, self.block_size, size, **like)

        self.places = []  # The block and the offset of each position of each sequence.
        positions, new_blocks = [], []
        is_cached = torch.zeros(blocks, self.block_size, dtype=torch.bool)
        for sequence, table in zip(self.sequences, tables, strict=True):
            position, past = torch.arange(sequence.kv_len), sequence.kv_len - sequence.query_len
            block, offset = (
                torch.tensor(table)[position // self.block_size],
                position % self.block_size,
            )
            is_cached[block[:past], offset[:past]] = True
            self.places.append((block.to(self.device), offset.to(self.device)))
            positions.append(position[past:])
            new_blocks.append(block[past:])
        self.positions = torch.cat(positions).to(self.device)
        self.new_places = (torch.cat(new_blocks).to(self.device), self.positions % self.block_size)
        cached = randn(int(is_cached.sum()), 2, self.kv_heads, size, **like)
        self.entries(self.pool)[is_cached.to(self.device)] = cached

        self.tokens = len(self.positions)
        self.qkv = randn(
            self.tokens + self.padding[0], self.heads + 2 * self.kv_heads, size, **like
        )
        self.qkv[self.tokens :] = torch.nan
        self.options = {}
        if self.rotate:
            angles = 7 * torch.rand(int(self.positions.max()) + 1, size // 2, device=self.device)
            self.options["cos_sin"] = torch.cat([angles.cos(), angles.sin()], 1)
        if self.norm:
            q_norm, k_norm = 1 + randn(2, size, std=0.3, **like)
            self.options.update(q_norm=q_norm, k_norm=k_norm, norm_eps=NORM_EPS)
        self.plan = kernels.AttentionPlan(
            self.pool[:, 1],
            self.heads,
            [sequence.query_len for sequence in self.sequences],
            [sequence.kv_len for sequence in self.sequences],
            tables,
            padded_tokens=len(self.qkv),
            padded_sequences=len(self.sequences) + self.padding[1],
        )

    @staticmethod
    def entries(pool):
        """The layer under test as [block, offset, key or value, head, element]."""
        return pool[:, 1].permute(0, 3, 1, 2, 4)

    def prepared(self, heads, norm_name):
        heads = heads[: self.tokens].double()
        if self.norm:
            heads = normalized(heads, NORM_EPS) * self.options[norm_name]
        if not self.rotate:
            return heads
        cos, sin = self.options["cos_sin"][self.positions, None].chunk(2, -1)
        first, second = heads.chunk(2, -1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)

    def expected_queries(self):
        return self.prepared(self.qkv[:, : self.heads], "q_norm")

    def expected_keys(self):
        return self.prepared(self.qkv[:, self.heads : -self.kv_heads], "k_norm")

    def new_values(self):
        return self.qkv[: self.tokens, -self.kv_heads :]

    def expected_output(self):
        entries = self.entries(self.pool).double()
        entries[self.new_places] = torch.stack([self.expected_keys(), self.new_values()], 1)
        lengths = [sequence.query_len for sequence in self.sequences]
        queries = self.expected_queries().unflatten(1, (self.kv_heads, self.group)).split(lengths)
        outputs = []
        for query, places in zip(queries, self.places, strict=True):
            keys, values = entries[places].unbind(1)
            position = torch.arange(len(keys), device=self.device)
            age = position[-len(query) :, None] - position
            hidden = (age < 0) | (age >= (self.window or len(keys)))
            scores = torch.einsum("qhgd,khd->hgqk", query * self.scale, keys)
            weights = scores.masked_fill_(hidden, -torch.inf).softmax(-1)
            outputs.append(torch.einsum("hgqk,khd->qhgd", weights, values).flatten(1))
        return torch.cat(outputs)

    def attend(self, pool, prefetch=False):
        width = self.heads * self.head_size
        out = poisoned(len(self.qkv), width, dtype=self.dtype, device=self.device)
        out, qkv = framed(out, self.margin), framed(self.qkv.flatten(1), self.margin)
        if prefetch and self.device == "cuda":
            torch.cuda.synchronize()
        options = {**self.options, "window": self.window, "prefetch": prefetch}
        kernels.attention(out, qkv, pool[:, 1], self.plan, self.scale, **options)
        assert_frame_is_intact(out)
        return out[: self.tokens]

    def check_pool(self, pool):
        """Checks the new entries, and that no other has changed. Undoes the writes."""
        keys, values = self.entries(pool)[self.new_places].unbind(1)
        assert_close(keys, self.expected_keys())
        assert_same(values, self.new_values())
        self.entries(pool)[self.new_places] = self.entries(self.pool)[self.new_places]
        assert torch.equal(pool.view(torch.int16), self.pool.view(torch.int16)), "a stray write"

    def check_attention(self):
        expected = self.expected_output()
        # Queries and keys are rounded before the softmax, which magnifies their error.
        unit = 7 * expected.square().mean(1, keepdim=True).sqrt()
        pool = self.pool.clone()
        for _ in each_implementation(self.device):
            # The second call also shows that the first left the plan's workspace in order.
            for prefetch in [False, True] if self.device == "cuda" else [False]:
                assert_close(self.attend(pool, prefetch), expected, unit)
                self.check_pool(pool)

    def check_each_position_counts_once(self):
        """With equal scores and one-hot values, the output is a histogram of the positions seen."""
        size = self.head_size
        one_hot = torch.eye(size, dtype=self.dtype, device=self.device)[:, None]
        self.qkv[:, : self.heads] = 0
        self.new_values().copy_(one_hot[self.positions % size])
        for sequence, (block, offset) in zip(self.sequences, self.places, strict=True):
            past = torch.arange(sequence.kv_len - sequence.query_len, device=self.device)
            self.entries(self.pool)[block[past], offset[past], 1] = one_hot[past % size]
        expected = self.expected_output()
        for _ in each_implementation(self.device):
            assert_close(self.attend(self.pool.clone()), expected, unit=1e-4)
