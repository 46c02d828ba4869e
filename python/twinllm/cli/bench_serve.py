"""`twinllm bench serve`."""

import json
import math
import random
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from twinllm.cli.engine_options import with_engine_options
from twinllm.cli.flags import JsonFlag, flag_of
from twinllm.low_vram import LowVramMode

if TYPE_CHECKING:
    from twinllm.bench.client import Report
    from twinllm.bench.traces import Call
    from twinllm.bench.workloads import Workload

_TIMES = {
    "time_to_first_token": "first token",
    "time_per_token": "per token",
    "time_between_chunks": "between chunks",
    "request_time": "whole request",
}


def _count(description: str, most: int = 2**24) -> Any:
    return typer.Option(min=1, max=most, help=description)


@with_engine_options
def bench_serve(
    *,
    base_url: Annotated[
        str | None, typer.Option(help="The server. Default: http://127.0.0.1:8000.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="Default: the server's first.")] = None,
    api_key: Annotated[
        str | None, typer.Option(envvar="TWINLLM_API_KEY", help="If the server asks for one.")
    ] = None,
    shape: Annotated[
        str | None,
        typer.Option(help="Serve this built-in shape here, and compare with LLM.generate."),
    ] = None,
    trace: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="Replay a CSV or JSON Lines trace."),
    ] = None,
    trace_speed: Annotated[
        float | None, typer.Option(help="2 replays it twice as fast, and inf all at once.")
    ] = None,
    workload: Annotated[
        str | None, typer.Option(help="single, batch32, mixed256 or shared256.")
    ] = None,
    num_prompts: Annotated[
        int | None, _count("Requests to send. Default: 256, or the whole trace.")
    ] = None,
    input_len: Annotated[int | None, _count("Tokens in a prompt. Default: 128.")] = None,
    output_len: Annotated[int | None, _count("Tokens to generate. Default: 256.")] = None,
    request_rate: Annotated[
        float | None, typer.Option(help="Requests a second. Default: all at once.")
    ] = None,
    poisson: Annotated[
        bool, typer.Option("--poisson", help="Random gaps at that rate, not even ones.")
    ] = False,
    max_concurrency: Annotated[int | None, _count("The most requests open at once.")] = None,
    temperature: Annotated[float, typer.Option(help="0 is greedy.")] = 0.6,
    as_json: JsonFlag = False,
    engine_options: dict[str, Any],
) -> None:
    """Stream completions from a server, and measure its throughput and latency.

    Prompts are random token ids, new for each run, and each request generates its full length.
    """
    from twinllm.bench.client import Load, drive

    sizes = {"input_len": input_len, "output_len": output_len}
    _refuse_with("trace", trace, workload=workload, request_rate=request_rate, shape=shape, **sizes)
    _refuse_with("workload", workload, num_prompts=num_prompts, **sizes)
    _refuse_with("shape", shape, base_url=base_url, model=model, request_rate=request_rate)
    _refuse_without("trace", trace, trace_speed=trace_speed)
    _refuse_without("request_rate", request_rate, poisson=poisson or None)
    _refuse_without("shape", shape, **engine_options)
    mode = LowVramMode(engine_options.get("low_vram"))

    if trace is not None:
        calls = _trace_calls(trace, _positive("--trace-speed", trace_speed, 1))[:num_prompts]
        prefix_len = 0
    else:
        chosen = _workload(workload, num_prompts, input_len, output_len, mode)
        rate = _positive("--request-rate", request_rate, math.inf)
        calls, prefix_len = _calls_at(rate, chosen, poisson), chosen.prefix_len
    load = Load(
        calls=calls,
        prefix_len=prefix_len,
        max_concurrency=max_concurrency,
        sampling={"temperature": temperature},
    )
    if shape is None:
        report = drive(load, base_url or "http://127.0.0.1:8000", model, api_key)
    else:
        from twinllm.cli.served_and_offline import compare

        report = compare(shape, chosen, load, engine_options, mode)
    if as_json:
        print(json.dumps(report | mode.report(), indent=2))
    else:
        mode.announce()
        _print_report(report)
    if report["failed"]:
        raise typer.Exit(1)


def _refuse_with(name: str, value: object, /, **others: object) -> None:
    for other, given in others.items():
        if value is not None and given is not None:
            raise ValueError(f"{flag_of(other)} does not go with {flag_of(name)}")


def _refuse_without(name: str, value: object, /, **others: object) -> None:
    for other, given in others.items():
        if value is None and given is not None:
            raise ValueError(f"{flag_of(other)} needs {flag_of(name)}")


def _positive(flag: str, value: float | None, default: float) -> float:
    if value is not None and not value > 0:
        raise ValueError(f"{flag} must be above 0, not {value}")
    return value or default


def _workload(
    name: str | None,
    num_prompts: int | None,
    input_len: int | None,
    output_len: int | None,
    mode: LowVramMode,
) -> "Workload":
    from twinllm.bench.workloads import named_workload, uniform_workload

    if name is not None:
        return named_workload(name).shrunk(mode)
    return uniform_workload(
        num_prompts or mode.at_most("requests", 256, 16),
        input_len or 128,
        output_len or mode.at_most("output tokens", 256, 128),
    )


def _calls_at(rate: float, workload: "Workload", poisson: bool) -> list["Call"]:
    from twinllm.bench.traces import Call

    rng = random.Random(0)
    gaps = [rng.expovariate(rate) if poisson else 1 / rate for _ in workload.input_lens[1:]]
    return list(map(Call, accumulate(gaps, initial=0.0), workload.input_lens, workload.output_lens))


def _trace_calls(path: Path, speed: float) -> list["Call"]:
    from twinllm.bench.traces import read_calls

    return [call._replace(at=call.at / speed) for call in read_calls(path)]


def _print_report(report: "Report") -> None:
    print(
        "{requests:,} requests in {seconds:.2f} s, {failed:,} failed; {prompt_tokens:,} tokens in "
        "({cached_tokens:,} cached), {output_tokens:,} out".format_map(report)
    )
    print(
        "served   {tokens_per_second:,.0f} tokens/s, "
        "{requests_per_second:,.2f} requests/s".format_map(report)
    )
    if "share_of_offline" in report:
        print(
            "offline  {offline_tokens_per_second:,.0f} tokens/s on {device}; the server gives "
            "{share_of_offline:.1%} of it".format_map(report)
        )
    print(f"{'ms':<16}{'median':>12}{'p99':>12}")
    for key, title in _TIMES.items():
        if (median := report[f"{key}_ms_median"]) is not None:
            print(f"{title:<16}{median:>12,.2f}{report[f'{key}_ms_p99']:>12,.2f}")
    for error, count in report["errors"].items():
        typer.echo(f"{count:,} failed: {error}", err=True)
