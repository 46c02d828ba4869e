"""The threads and routes that move a hand-over's bytes, between engines of one process."""

import contextlib
import random
import socket
import threading

import pytest
import torch
from hand_over_testing import DEADLINE, Peer
from toy_engine import greedy, new_pool, prompt, reference

from twinllm import KVTransferConfig
from twinllm.bindings import runtime
from twinllm.bindings.batch_manager import CacheTransceiver
from twinllm.bindings.userbuffers import SharedPool
from twinllm.transfer import gloo_link
from twinllm.transfer.channel import COUNT, Channel, Message
from twinllm.transfer.transport import Transport

SHAPE = new_pool("meta", 32).shape


@pytest.fixture
def start():
    with contextlib.ExitStack() as transports:

        def make(role, device="cpu", **options):
            config = KVTransferConfig(role, **options)
            transport = transports.enter_context(
                Transport(config, "toy", SHAPE, torch.float32, device)
            )
            peer = Peer(device, transport=transport)
            peer.transport = transport
            return peer

        yield make
    assert not [
        thread
        for thread in threading.enumerate()
        if thread.name in ("twinllm-sender", "twinllm-receiver")
    ]


def connect(sender):
    host, port = sender.transport.address.split(":")
    assert host == "127.0.0.1"
    return socket.create_connection((host, int(port)), DEADLINE)


def claim(sender, request):
    channel = Channel(connect(sender), DEADLINE)
    channel.send(Message.CLAIM, request.context_phase_params.ticket)
    channel.receive(Message.GRANTED)
    return contextlib.closing(channel)


@pytest.mark.parametrize("direct", [True, False])
def test_blocks_arrive_by_either_route(start, device, direct, monkeypatch):
    monkeypatch.setattr(gloo_link, "_STAGING_BYTES", 3 * 4 * SHAPE[1:].numel())
    if direct and device == "cpu":
        monkeypatch.delattr(gloo_link.GlooLink, "receive")
    sender, receiver = start("prefill", device, direct=direct), start("decode", device)
    prompts = [prompt(30), prompt(1, 1), [*prompt(30)[:17], 5, 6], prompt(8, 2)]
    ids = receiver.executor.enqueue_requests([sender.ticket_request(one) for one in prompts])
    for tokens, request_id in zip(prompts, ids, strict=True):
        result = receiver.result(request_id)
        assert (result.error_msg, result.output_token_ids) == (None, [reference(tokens, 6)])
    sender.run_until(lambda: sender.used_blocks == 0)


def test_nothing_past_the_prompt_leaves_the_sender(start):
    sender, receiver = start("prefill"), start("decode", direct=False)
    sender.pool.fill_(1234)
    assert receiver.complete(sender.ticket_request(prompt(5), 2)).error_msg is None
    assert not receiver.pool.eq(1234).any()


@pytest.mark.parametrize("direct", [True, False])
def test_a_void_ticket_fails_its_own_request_only(start, direct):
    sender, receiver = start("prefill"), start("decode", direct=direct)
    requests = [sender.ticket_request(prompt(9, seed)) for seed in range(4)]
    for request in requests[::2]:
        assert sender.transceiver.cancel(request.context_phase_params.ticket)
    results = [receiver.result(one) for one in receiver.executor.enqueue_requests(requests)]
    assert all("was cancelled" in result.error_msg for result in results[::2])
    assert [r.output_token_ids for r in results[1::2]] == [
        [reference(prompt(9, s), 6)] for s in (1, 3)
    ]


def test_a_transfer_that_breaks_halfway_fails_its_request_and_caches_nothing(start, monkeypatch):
    sender, receiver = start("prefill"), start("decode", direct=False)
    gather, chunks = gloo_link.GlooLink.gather, []

    def gather_and_lose_the_hold(link, chunk):
        chunks.append(chunk)
        if len(chunks) == 2:
            sender.transceiver.release(request.context_phase_params.ticket)
        return gather(link, chunk)

    monkeypatch.setattr(gloo_link, "_STAGING_BYTES", 1)
    monkeypatch.setattr(gloo_link.GlooLink, "gather", gather_and_lose_the_hold)
    request = sender.ticket_request(prompt(20))
    assert sender.transport.address in receiver.complete(request).error_msg
    assert receiver.pool.flatten(1).isfinite().all(1).sum() == 1
    again = receiver.complete(sender.ticket_request(prompt(20)))
    assert (again.num_cached_tokens, again.output_token_ids) == (0, [reference(prompt(20), 6)])


def test_a_sender_that_is_replaced_on_its_port_is_read_anew(start):
    sender, receiver = start("prefill"), start("decode")
    assert receiver.complete(sender.ticket_request(prompt(9))).error_msg is None
    orphan = sender.ticket_request(prompt(9, 1))
    sender.transport.close()
    assert "refused" in receiver.complete(orphan).error_msg
    successor = start("prefill", port=int(sender.transport.address.split(":")[1]))
    request = successor.ticket_request(prompt(9, 2))
    assert "not issued here" in receiver.complete(orphan).error_msg
    assert receiver.complete(request).output_token_ids == [reference(prompt(9, 2), 6)]


def test_a_silent_sender_holds_up_nobody_else(start):
    sender, receiver = start("prefill"), start("decode")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        stuck = Peer(transceiver=CacheTransceiver("toy", address)).ticket_request(prompt(9, 1))
        stuck_id = receiver.executor.enqueue_request(stuck)
        for request in (sender.ticket_request(prompt(9)), greedy(prompt(9), 6)):
            assert receiver.complete(request).output_token_ids == [reference(prompt(9), 6)]
        assert receiver.transceiver.check_gen_transfer_status(0) == [stuck_id]
        impatient = start("decode", timeout=0.05)
        assert f"{address}: it was silent for 0.05 s" in impatient.complete(stuck).error_msg
    assert address in receiver.result(stuck_id).error_msg
    assert receiver.used_blocks == impatient.used_blocks == 0


def test_the_sender_frees_the_blocks_of_a_receiver_that_vanishes(start):
    sender = start("prefill", hold_time=3600)
    with claim(sender, sender.ticket_request(prompt(9))):
        assert sender.used_blocks == 3
    sender.run_until(lambda: sender.used_blocks == 0)


@pytest.mark.parametrize("body", [COUNT.pack(0), COUNT.pack(4), b""])
def test_a_ticket_opens_no_more_than_its_own_blocks(start, body):
    sender = start("prefill")
    with claim(sender, sender.ticket_request(prompt(9))) as channel:
        channel.send(Message.BLOCKS, body)
        with pytest.raises(ConnectionError):
            channel.receive(*Message)


def test_whoever_has_no_ticket_gets_nothing(start):
    sender, generator = start("prefill"), random.Random(0)
    request = sender.ticket_request(prompt(9))
    for _ in range(100):
        kind, size = generator.randrange(9), generator.choice([0, 4, 200, 2**32 - 1])
        header = generator.choice([b"TWK1", b"TWK1", b"GET "]) + bytes([kind]) + COUNT.pack(size)
        with connect(sender) as connection, contextlib.suppress(ConnectionError):
            connection.sendall((header + generator.randbytes(min(size, 200))).ljust(16))
            answer = connection.recv(5, socket.MSG_WAITALL)
            assert answer in (b"", b"TWK1" + bytes([Message.REFUSED]))
    with contextlib.ExitStack() as idlers:
        oldest, *_ = [idlers.enter_context(connect(sender)) for _ in range(70)]
        assert oldest.recv(1) == b""
        assert start("decode").complete(request).output_token_ids == [reference(prompt(9), 6)]


@pytest.mark.parametrize(
    ("role", "options", "cause"),
    [
        ("both", {}, "'prefill' or 'decode'"),
        ("decode", {"port": 80}, "does not listen"),
        ("prefill", {"port": 2**16}, "port must be"),
        ("prefill", {"timeout": float("nan")}, "timeout must be"),
    ],
)
def test_bad_settings_are_refused(role, options, cause):
    with pytest.raises(ValueError, match=cause):
        KVTransferConfig(role, **options)


def test_a_shared_pool_opens_only_by_its_own_handle_and_while_it_lives():
    pool, generator = SharedPool(8), random.Random(0)
    handle = pool.handle()
    torch.from_dlpack(pool.tensor())[3] = 7
    mapped = torch.from_dlpack(SharedPool.open(handle))
    for _ in range(200):
        changed = bytearray(handle)
        changed[generator.choice([*range(8), *range(16, 32)])] ^= generator.randrange(1, 256)
        with contextlib.suppress(ValueError):
            assert SharedPool.open(bytes(changed[: generator.choice([None, None, 20])])) is None
    del pool
    assert SharedPool.open(handle) is None
    assert mapped.tolist() == [0, 0, 0, 7, 0, 0, 0, 0]


@pytest.mark.parametrize("width", [7, 16, 40_000])
@pytest.mark.parametrize("gap", [0, 3, 32])
def test_scattered_blocks_are_copied_within_a_device_and_through_the_host(device, width, gap):
    buffers = runtime.BufferManager(runtime.CudaStream(device))
    source = torch.randint(255, (500, width), dtype=torch.uint8, device=device)
    host = torch.zeros(500, width, dtype=torch.uint8, pin_memory=device == "cuda")
    middle, end = source.new_zeros(500, width + gap)[:, :width], torch.zeros_like(source)
    runtime.CudaStream.current(source).synchronize()
    orders = [random.Random(seed).sample(range(500), 450) for seed in range(4)]
    stops = [source, middle, host, end]
    for hop in range(3):
        buffers.copy_blocks(stops[hop], orders[hop], stops[hop + 1], orders[hop + 1])
    buffers.stream.synchronize()
    assert end[orders[3]].equal(source[orders[0]])
    assert not end[sorted(set(range(500)) - set(orders[3]))].any()
    for arguments, cause in (
        (([500], end, [0]), "no block 500"),
        (([0], end, [-1]), "no block -1"),
        (([0], end, []), "1 source blocks but 0"),
        (([0], end[:1].expand_as(end), [0]), "do not overlap"),
        (([0], end.view(-1), [0]), "shape and type"),
    ):
        with pytest.raises(ValueError, match=cause):
            buffers.copy_blocks(source, *arguments)
