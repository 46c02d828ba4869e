"""Runs one workload through `LLM.generate` and through a server, on one loaded engine."""

import multiprocessing
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

from twinllm.bench.client import Load, Report, drive
from twinllm.bench.workloads import Workload
from twinllm.low_vram import LowVramMode


def compare(
    shape: str, workload: Workload, load: Load, engine_options: Mapping[str, Any], mode: LowVramMode
) -> Report:
    """The clients have a process of their own, as a real server's do."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as clients:
        clients.submit(Load, calls=())  # It starts and imports while the model loads.
        from twinllm.bench.limit import device_name
        from twinllm.bench.shapes import shape_folder
        from twinllm.bench.throughput import ThroughputBench
        from twinllm.engine.sampling_params import SamplingParams
        from twinllm.llm import LLM
        from twinllm.server.app import create_app
        from twinllm.server.listener import HttpServer, bind, prepare_process
        from twinllm.server.settings import ServerSettings

        params = SamplingParams(ignore_eos=True, **load.sampling)
        bench = ThroughputBench(workloads=[workload], params=params, engine_options={}, mode=mode)
        options: dict[str, Any] = bench.llm_options() | {"load_format": "dummy", **engine_options}
        if "tokenizer" in options:  # So that both ways pay for text.
            options["skip_tokenizer_init"] = False
        settings = ServerSettings(served_model_names=[shape], max_num_queued_reqs=len(load.calls))
        with (
            shape_folder(shape, workload.longest, mode, options.get("dtype", "auto")) as folder,
            LLM(folder, **options) as llm,
            bind("127.0.0.1", 0) as listener,
        ):
            server = HttpServer(create_app(llm, settings), listener, log_level="warning")
            prepare_process()
            offline = bench.measure(llm, workload, np.random.default_rng(0))
            with server.running() as url:
                served = clients.submit(drive, load, url).result()
    mode.shrunk += llm.config.low_vram.shrunk
    return served | {
        "offline_tokens_per_second": offline["tokens_per_second"],
        "share_of_offline": served["tokens_per_second"] / offline["tokens_per_second"],
        "device": device_name(llm.config.device),
    }
