"""The `twinllm` command. Each subcommand has a file, and imports what is slow only when run."""

import atexit
import gc

import typer

from twinllm.cli.bench_all_reduce import bench_all_reduce
from twinllm.cli.bench_balancer import bench_balancer
from twinllm.cli.bench_bindings import bench_bindings
from twinllm.cli.bench_cache import bench_cache
from twinllm.cli.bench_host import bench_host
from twinllm.cli.bench_offload import bench_offload
from twinllm.cli.bench_serve import bench_serve
from twinllm.cli.bench_throughput import throughput
from twinllm.cli.bench_transfer import bench_transfer
from twinllm.cli.chat import chat
from twinllm.cli.errors import OneLineErrors
from twinllm.cli.generate import generate
from twinllm.cli.info import info
from twinllm.cli.list_options import ListOptionsCommand
from twinllm.cli.parity import parity
from twinllm.cli.serve import serve
from twinllm.cli.tune import tune
from twinllm.cli.vllm_flags import ServeCommand, VllmFlagsCommand

app = typer.Typer(
    cls=OneLineErrors,
    help="Run, serve and measure language models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
bench = typer.Typer(help="Measure a part of twinllm on this machine.", no_args_is_help=True)

app.command()(info)
app.command(cls=VllmFlagsCommand)(generate)
app.command(cls=VllmFlagsCommand)(chat)
app.command(cls=ServeCommand)(serve)
app.command()(tune)
app.command()(parity)
app.add_typer(bench, name="bench")
bench.command("all-reduce")(bench_all_reduce)
bench.command("balancer")(bench_balancer)
bench.command("bindings")(bench_bindings)
bench.command("offload")(bench_offload)
bench.command("transfer")(bench_transfer)
bench.command("throughput", cls=VllmFlagsCommand)(throughput)
bench.command("serve", cls=VllmFlagsCommand)(bench_serve)
bench.command("cache")(bench_cache)
bench.command("host", cls=ListOptionsCommand)(bench_host)


def main() -> None:
    # Otherwise the exit spends up to a second on collecting torch's and transformers' objects.
    atexit.register(gc.freeze)
    app(prog_name="twinllm")
