"""Scripts as users run them: alone, under torchrun, and on two hosts."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import pytest
from rank_testing import DEADLINE, SMALL, wait_until, workers_of
from safetensors.torch import load_file, save_file

from twinllm import LLM

# It has no main guard.
SCRIPT = f"""
import logging, os, signal, sys
from twinllm import LLM, SamplingParams

logging.basicConfig(stream=sys.stdout, format="%(message)s")
logging.getLogger("twinllm").setLevel(logging.INFO)
llm = LLM(sys.argv[1], device="cpu", tensor_parallel_size=2, **{SMALL})

def generate():
    outputs = llm.generate("hello", SamplingParams(temperature=0, max_tokens=8, ignore_eos=True))
    print([output.outputs[0].token_ids for output in outputs], flush=True)

generate()
if "--wait" in sys.argv:
    signal.signal(signal.SIGTERM, lambda *_: print("handled", flush=True))
    while True:
        try:
            print("waiting", flush=True)
            input()
            generate()
        except KeyboardInterrupt:
            if os.fork() == 0:  # It outlives its parent, with all of that one's files open.
                signal.pause()
                os._exit(0)
"""


@pytest.fixture
def script(tmp_path, uneven_model):
    (tmp_path / "script.py").write_text(SCRIPT)
    return [tmp_path / "script.py", uneven_model]


@contextmanager
def running(*command, **variables):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    settings = {"text": True, "bufsize": 1, "start_new_session": True}
    # A shell starts its background jobs with SIGINT ignored, which children inherit.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(command, env=os.environ | variables, **pipes, **settings)
    signal.signal(signal.SIGINT, previous)
    with process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def read_until(process, last):
    lines = []
    while (line := process.stdout.readline()) != f"{last}\n":
        assert line, process.stderr.read()
        lines.append(line.strip())
    return lines


def test_ranks_outlive_ctrl_c_and_a_handled_sigterm_but_not_their_parent(script, hello_tokens):
    with running(sys.executable, *script, "--wait") as parent:
        lines = read_until(parent, "waiting")
        assert lines == ["rank 0 of 2 reduces through user buffers", str(hello_tokens)]
        os.killpg(parent.pid, signal.SIGTERM)
        read_until(parent, "handled")
        os.killpg(parent.pid, signal.SIGINT)
        read_until(parent, "waiting")
        print(file=parent.stdin)
        assert read_until(parent, "waiting") == [str(hello_tokens)]
        assert len(workers_of(parent.pid)) == 1
        parent.kill()
        wait_until(lambda: not workers_of(parent.pid))


def test_under_torchrun_only_rank_0_goes_on(script, hello_tokens):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    with running(*launcher, *script) as torchrun:
        output, errors = torchrun.communicate(timeout=2 * DEADLINE)
    assert torchrun.returncode == 0, errors
    assert sorted(output.splitlines()) == [
        str(hello_tokens),
        *(f"rank {rank} of 2 reduces through user buffers" for rank in (0, 1)),
    ]


def test_ranks_with_different_weights_do_not_start(script, tmp_path):
    other = shutil.copytree(script[1], tmp_path / "other")
    weights = {name: w.clone() for name, w in load_file(other / "model.safetensors").items()}
    weights["model.norm.weight"] += 1
    save_file(weights, other / "model.safetensors")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    variables = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    with (
        running(sys.executable, script[0], other, RANK="1", **variables) as second,
        running(sys.executable, *script, RANK="0", **variables) as first,
    ):
        errors = "".join(rank.communicate(timeout=DEADLINE)[1] for rank in (first, second))
    assert (first.returncode, second.returncode) == (1, 1)
    assert "the hash of the config and the weights is" in errors


def test_a_launcher_s_size_must_match(uneven_model, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "3")
    with pytest.raises(ValueError, match="tensor_parallel_size is 2 but WORLD_SIZE says that 3"):
        LLM(uneven_model, tensor_parallel_size=2)


@pytest.fixture
def two_hosts():
    """Commands that run their arguments at 10.0.0.1 and 10.0.0.2, each seeing only its processes.

    The two namespaces are joined to each other and to nothing else, and end with the test.
    """
    own_processes = ["unshare", "--pid", "--mount-proc", "--kill-child"]
    if not all(map(shutil.which, ("ip", "unshare", "nsenter"))):
        pytest.skip("needs iproute2 and util-linux")
    trial = [*own_processes, "--net", "ip", "link", "add", "type", "veth"]
    if subprocess.run(trial, capture_output=True).returncode:
        pytest.skip("this user may not make network namespaces")
    with ExitStack() as stack:
        holders = [stack.enter_context(running("unshare", "--net", "cat")) for _ in range(2)]
        for holder in holders:
            print("ready", file=holder.stdin)
            read_until(holder, "ready")
        hosts = [["nsenter", f"--net=/proc/{holder.pid}/ns/net"] for holder in holders]
        cable = f"link add wire type veth peer name wire netns {holders[1].pid}"
        subprocess.run([*hosts[0], "ip", *cable.split()], check=True)
        for number, host in enumerate(hosts, 1):
            setup = f"addr add 10.0.0.{number}/24 dev wire\nlink set wire up\nlink set lo up\n"
            subprocess.run([*host, "ip", "-batch", "-"], input=setup, text=True, check=True)
        yield [[*host, *own_processes] for host in hosts]


def test_two_hosts_reduce_through_gloo_until_one_is_killed(two_hosts, script, hello_tokens):
    command = [sys.executable, *script, "--wait"]
    variables = {"WORLD_SIZE": "2", "MASTER_ADDR": "10.0.0.1", "MASTER_PORT": "29500"}
    with (
        running(*two_hosts[0], *command, RANK="0", OMP_NUM_THREADS="1", **variables) as first,
        running(*two_hosts[1], *command, RANK="1", OMP_NUM_THREADS="1", **variables) as second,
    ):
        lines = read_until(first, "waiting")
        assert lines[-2:] == ["rank 0 of 2 reduces through gloo", str(hello_tokens)]
        second.kill()
        second.stdout.read()  # It ends with the rank.
        _, errors = first.communicate("\n", timeout=DEADLINE)
    assert first.returncode == 1
    assert "rank 0 has lost another rank" in errors
    assert "10.0.0.2" in errors
