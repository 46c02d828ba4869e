"""A process's place among the ranks, from the variables that torchrun and twinllm both set."""

import os

import torch

from twinllm.bindings import WorldConfig
from twinllm.engine.device import choose_device


def is_launched() -> bool:
    """Whether something else has started this process as one of several ranks."""
    return "RANK" in os.environ and read_number("WORLD_SIZE", 1) > 1


def find_world(size: int) -> WorldConfig:
    """A process that no launcher has started is rank 0, and starts the others on its own host."""
    if size == 1:
        return WorldConfig()
    if not is_launched():
        return WorldConfig(size, rank=0, gpus_per_node=size)
    if (launched := read_number("WORLD_SIZE")) != size:
        raise ValueError(
            f"tensor_parallel_size is {size} but WORLD_SIZE says that {launched} ranks were "
            "started; make them equal"
        )
    return WorldConfig(size, read_number("RANK"), read_number("LOCAL_WORLD_SIZE", 1))


def device_of_rank(wanted: str | torch.device, world: WorldConfig) -> torch.device:
    """Ranks take the GPUs of their host in order, unless `wanted` names one."""
    device = choose_device(wanted)
    if world.size == 1 or device.type == "cpu" or names_one_gpu(wanted):
        return device
    if (count := torch.cuda.device_count()) < world.gpus_per_node:
        raise RuntimeError(
            f"{world.gpus_per_node} ranks on this host need a GPU each, but it has {count}; lower "
            "tensor_parallel_size, or let them share one, slowly, with device='cuda:0'"
        )
    return choose_device(f"cuda:{world.device}")


def names_one_gpu(wanted: str | torch.device) -> bool:
    return str(wanted).startswith("cuda:")


def read_number(name: str, default: int | None = None) -> int:
    text = os.environ.get(name, str(default))
    if not text.isdecimal():
        raise ValueError(f"the variable {name} must be a number, not {os.environ.get(name)!r}")
    return int(text)
