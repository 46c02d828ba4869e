"""`twinllm bench bindings`."""

import json

import twinllm
from twinllm.cli.flags import JsonFlag
from twinllm.low_vram import LowVramMode


def bench_bindings(as_json: JsonFlag = False) -> None:
    """Time calls, tensors and token lists crossing from Python into C++."""
    from twinllm.bench.bindings import CASES, time_boundary

    mode = LowVramMode()
    times = time_boundary()
    if as_json:
        figures = {f"{key}_ns": round(time, 1) for key, time in times.items()}
        print(json.dumps({"binding_type": twinllm.binding_type, **figures, **mode.report()}))
        return
    mode.announce()
    print(f"Nanoseconds a call under {twinllm.binding_type}")
    for key, case in CASES.items():
        line = f"{case.description:<32}{times[key]:>9,.0f}"
        if case.baseline is not None:
            speedup = times[case.baseline] / times[key]
            line += f"   {speedup:.1f}x the speed of the next"
        print(line)
