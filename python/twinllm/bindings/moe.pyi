# Generated from the compiled module by `make stubs`. Do not edit.
"""Load balancing for mixtures of experts."""

import collections.abc
import twinllm.protocols
import typing

class MoeLoadBalanceMetaInfo:
    """How a layer's experts are spread. A slot holds one replica of an expert, and slots are
    numbered rank by rank."""

    def __init__(
        self,
        expert_count: int = 1,
        ep_size: int = 1,
        slot_count_per_rank: int = 1,
        ep_rank: int = 0,
    ) -> None: ...

    def __eq__(self, other: object) -> bool:
        """Compares every field."""

    __hash__: typing.ClassVar[None]  # type: ignore[assignment]

    def __reduce__(self) -> tuple[typing.Any, ...]:
        """Serves pickle and copy."""

    def __repr__(self) -> str:
        """Shows every field."""

    def __setstate__(self, state: tuple[typing.Any, ...]) -> None:
        """Checks and restores a pickle."""

    @property
    def ep_rank(self) -> int:
        """The rank that MoeLoadBalancer.shares speaks for."""

    @ep_rank.setter
    def ep_rank(self, value: int) -> None: ...

    @property
    def ep_size(self) -> int:
        """The number of ranks."""

    @ep_size.setter
    def ep_size(self, value: int) -> None: ...

    @property
    def expert_count(self) -> int:
        """The experts of the layer."""

    @expert_count.setter
    def expert_count(self, value: int) -> None: ...

    @property
    def slot_count_per_rank(self) -> int:
        """The slots on each rank."""

    @slot_count_per_rank.setter
    def slot_count_per_rank(self, value: int) -> None: ...

class MoeLoadBalancer:
    """Follows the load on one layer's experts, which shrinks by the factor decay each step, and
    says which replicas to move. Given the same calls, the balancers of all ranks agree."""

    def __init__(
        self,
        meta_info: MoeLoadBalanceMetaInfo,
        decay: float = 0.95,
    ) -> None: ...

    def __reduce__(self) -> typing.NoReturn:
        """Raises TypeError: a handle cannot be pickled or copied."""

    @property
    def loads(self) -> list[float]:
        """The load on each expert."""

    @property
    def placement(self) -> list[list[int]]:
        """The experts on each rank."""

    @property
    def rank_loads(self) -> list[float]:
        """What those put on each rank."""

    def rebalance(self, max_moves: int = 8) -> list[tuple[int, int, bool]]:
        """Adopts a better placement and returns the moves to make, in order. A move (source,
        target, is_swap) copies one slot's expert to another, or has them trade places. There are
        none unless they take 5% off the busiest rank's load."""

    def record(self, counts: collections.abc.Sequence[float], steps: int = 1) -> None:
        """Notes each expert's tokens on all ranks during the last steps."""

    @property
    def shares(self) -> list[tuple[int, int, int, int]]:
        """The rows of the shares that kernels.experts takes on rank ep_rank."""

def do_placement(
    meta_info: MoeLoadBalanceMetaInfo,
    loads: collections.abc.Sequence[float],
    replicas: twinllm.protocols.Integers,
) -> list[list[int]]:
    """The experts on each rank, for a low load on the busiest. An expert's replicas bear equal
    parts of its load and are spread evenly over the ranks."""

def do_replication(
    meta_info: MoeLoadBalanceMetaInfo,
    loads: collections.abc.Sequence[float],
) -> list[int]:
    """The number of replicas of each expert. Each gets one slot, and each spare slot goes to
    the highest load per replica."""
