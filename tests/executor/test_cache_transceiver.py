"""The state of hand-overs, with the test as the transport."""

import functools
import random
import threading

import pytest
from hand_over_testing import Peer
from toy_engine import Engine, greedy, model_config, prompt, reference

from twinllm.bindings import KVCacheType, WorldConfig
from twinllm.bindings import executor as ex
from twinllm.bindings.batch_manager import CacheTransceiver

POLICIES = list(ex.CapacitySchedulerPolicy)
CONTEXT_ONLY = ex.RequestType.CONTEXT_ONLY


def scheduled_by(policy):
    return ex.SchedulerConfig(capacity_scheduler_policy=policy)


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("length", [1, 7, 8, 41])
def test_the_receiver_goes_on_without_computing_the_prompt(device, length, depth):
    sender, receiver = (Peer(device, overlap_depth=depth) for _ in range(2))
    request = sender.ticket_request(prompt(length))
    assert sender.used_blocks == -(-length // 4)
    result = receiver.carry_out(receiver.take_pull(request), sender)
    assert result.output_token_ids == [reference(prompt(length), 6)]
    assert [bucket.num_tokens for bucket in receiver.steps_run] == [1] * 5
    assert sender.used_blocks == receiver.used_blocks == 0


@pytest.mark.parametrize("reuse", [True, False])
@pytest.mark.parametrize("policy", POLICIES)
def test_seeded_samples_with_penalties_and_logprobs_are_a_single_engines(policy, reuse):
    sampling = ex.SamplingConfig(num_return_sequences=3, seed=7, frequency_penalty=2.0)
    output = ex.OutputConfig(return_log_probs=True, top_log_probs=2)
    request = ex.Request(prompt(14), 8, sampling_config=sampling, output_config=output)
    [alone] = Engine("cpu").generate(request)
    cache = ex.KvCacheConfig(enable_block_reuse=reuse)
    # The sender's pool has room for one sample at a time.
    sender, receiver = (
        Peer(blocks=blocks, scheduler_config=scheduled_by(policy), kv_cache_config=cache)
        for blocks in (4, 32)
    )
    result = receiver.carry_out(receiver.take_pull(sender.prefill(request)), sender)
    assert result.output_token_ids == alone.output_token_ids
    assert len({tokens[0] for tokens in result.output_token_ids}) > 1
    assert result.cum_log_probs == pytest.approx(alone.cum_log_probs, abs=1e-3)
    assert sender.used_blocks == receiver.used_blocks == 0


def test_only_the_blocks_that_the_receiver_lacks_are_pulled():
    sender, receiver = Peer(), Peer()
    tokens = prompt(20)
    receiver.generate(greedy(tokens[:10], 1))
    pull = receiver.take_pull(sender.ticket_request(tokens))
    result = receiver.carry_out(pull, sender)
    assert (len(pull.source_blocks), result.num_cached_tokens) == (3, 8)
    assert result.request_perf_metrics.kv_cache_size == 3 * receiver.pool[0].nbytes
    assert result.output_token_ids == [reference(tokens, 6)]

    # Now it has them all, and does not even wait for the ticket to be handed back.
    pull = receiver.take_pull(sender.ticket_request(tokens))
    assert pull.source_blocks == pull.destination_blocks == []
    assert receiver.final(pull.request_id).output_token_ids == result.output_token_ids


def test_blocks_are_offloaded_before_a_pull_overwrites_them(device):
    sender = Peer(device)
    cache = ex.KvCacheConfig(host_cache_size=16 * sender.pool[0].nbytes)
    receiver = Peer(device, blocks=6, kv_cache_config=cache)
    first = greedy(prompt(21, 1), 2)
    receiver.generate(first)
    receiver.carry_out(receiver.take_pull(sender.ticket_request(prompt(19))), sender)
    [again] = receiver.generate(first)
    assert (again.num_cached_tokens, again.output_token_ids) == (20, [reference(prompt(21, 1), 2)])


def test_others_step_and_pause_around_a_pull_that_is_under_way():
    sender = Peer()
    policy = scheduled_by(ex.CapacitySchedulerPolicy.MAX_UTILIZATION)
    receiver = Peer(blocks=10, scheduler_config=policy)
    others = receiver.executor.enqueue_requests([greedy(prompt(4, seed), 16) for seed in (1, 2)])
    pull = receiver.take_pull(sender.ticket_request(prompt(15)))
    for seed, other in enumerate(others, 1):
        assert receiver.final(other).output_token_ids == [reference(prompt(4, seed), 16)]
    assert any(
        stats.num_paused_requests for stats in receiver.executor.get_latest_iteration_stats()
    )
    assert receiver.carry_out(pull, sender).output_token_ids == [reference(prompt(15), 6)]


def test_a_failed_pull_gives_its_cause_and_leaves_nothing_in_the_cache():
    sender, receiver = Peer(), Peer()
    pull = receiver.take_pull(sender.ticket_request(prompt(13)))
    same_prompt = receiver.executor.enqueue_request(greedy(prompt(13), 6))
    receiver.run()
    receiver.transceiver.finish_pull(pull.request_id, "the cable broke")
    failed = receiver.result(pull.request_id)
    assert (failed.error_msg, failed.finish_reasons) == (
        "the cable broke",
        [ex.FinishReason.CANCELLED],
    )
    other = receiver.result(same_prompt)
    assert (other.num_cached_tokens, other.output_token_ids) == (0, [reference(prompt(13), 6)])
    assert receiver.used_blocks == 0
    with pytest.raises(ValueError, match="no pull under way"):
        receiver.transceiver.finish_pull(pull.request_id)


def test_a_cancelled_request_keeps_its_blocks_while_they_may_be_written():
    sender, receiver = Peer(), Peer()
    pull = receiver.take_pull(sender.ticket_request(prompt(13)))
    receiver.executor.cancel_request(pull.request_id)
    assert receiver.used_blocks == 4
    result = receiver.carry_out(pull, sender)
    assert (result.finish_reasons, result.error_msg) == ([ex.FinishReason.CANCELLED], None)
    assert receiver.used_blocks == 0


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"max_tokens": 1}, ex.FinishReason.LENGTH),
        ({"allotted_time": 0.02}, ex.FinishReason.TIMED_OUT),
    ],
)
def test_a_ticket_that_is_not_needed_is_handed_back(options, reason):
    request = Peer().ticket_request(prompt(9))
    for name, value in options.items():
        setattr(request, name, value)
    receiver = Peer()
    with receiver.in_background() as executor:
        [response] = executor.await_responses(executor.enqueue_request(request), 60)
        assert response.result.finish_reasons == [reason]
        assert response.result.output_token_ids == [reference(prompt(9), 1)]
        [pull] = receiver.transceiver.next_pulls(0)
        assert (pull.ticket, pull.source_blocks) == (request.context_phase_params.ticket, [])
        receiver.assert_idle()


def test_a_hold_takes_no_slot_and_ends_with_a_cancellation_unless_it_is_claimed():
    sender = Peer(max_batch_size=1)
    first, second = (
        sender.ticket_request(prompt(8, seed)).context_phase_params.ticket for seed in (0, 1)
    )
    sender.transceiver.claim(second)
    assert [sender.transceiver.cancel(ticket) for ticket in (first, first, second)] == [
        True,
        False,
        False,
    ]
    assert sender.used_blocks == 2
    for ticket in (first, second):
        with pytest.raises(ValueError, match="cancelled or used"):
            sender.transceiver.claim(ticket)

    unread = sender.executor.enqueue_request(greedy(prompt(8, 2), 1, request_type=CONTEXT_ONLY))
    assert sender.used_blocks == 4
    sender.executor.cancel_request(unread, discard=True)
    assert sender.used_blocks == 2


def test_an_idle_sender_wakes_when_a_hold_expires():
    sender = Peer(blocks=4, transceiver=CacheTransceiver("toy", "nowhere", hold_time=0.05))
    ticket = sender.ticket_request(prompt(16)).context_phase_params.ticket
    with sender.in_background() as executor:
        assert executor.await_responses(executor.enqueue_request(greedy(prompt(12, 1), 2)), 60)
        with pytest.raises(ValueError, match="expired"):
            sender.transceiver.claim(ticket)


def test_a_status_check_polls_or_waits_for_some_or_all():
    sender, receiver = Peer(), Peer()
    requests = [sender.ticket_request(prompt(5, seed)) for seed in range(3)]
    tickets = [request.context_phase_params.ticket for request in requests]
    check = sender.transceiver.check_context_transfer_status
    assert check(0) == check(timeout=0.001) == [1, 2, 3]
    pull = receiver.take_pull(requests[0])
    assert receiver.transceiver.check_gen_transfer_status(0) == [pull.request_id]
    receiver.carry_out(pull, sender)
    assert receiver.transceiver.check_gen_transfer_status() == []
    for at_least, ticket, left in ((1, tickets[1], [3]), (None, tickets[2], [])):
        timer = threading.Timer(0.2, sender.transceiver.cancel, [ticket])
        timer.start()
        assert check(at_least, 60) == left
        timer.join()


def test_closing_fails_the_pulls_that_have_not_begun():
    sender, receiver = Peer(), Peer()
    early = receiver.executor.enqueue_request(sender.ticket_request(prompt(9)))
    receiver.run()
    receiver.transceiver.close()
    late = receiver.executor.enqueue_request(sender.ticket_request(prompt(9, 1)))
    assert all("is closed" in receiver.result(one).error_msg for one in (early, late))
    assert receiver.used_blocks == 0


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("input_token_ids", prompt(9, 1), "another prompt"),
        ("cache_salt", None, "under a cache_salt"),
        ("sampling_config", {"num_return_sequences": 2}, "prefilled for 1 samples"),
        ("output_config", {"return_log_probs": True}, "without these logprobs"),
        ("output_config", {"return_prompt_log_probs": True}, "does not compute its prompt"),
        ("context_phase_params", None, "takes context_phase_params"),
        ("context_phase_params", {"first_gen_tokens": [96]}, "outside the vocabulary"),
        ("context_phase_params", {"ticket": b"pass"}, "not a ticket"),
        ("request_type", CONTEXT_ONLY, "takes context_phase_params"),
    ],
)
def test_a_request_that_does_not_suit_its_ticket_is_refused(field, value, cause):
    request = Peer().ticket_request(prompt(9), cache_salt="tenant")
    if isinstance(value, dict):
        setattr(getattr(request, field), *next(iter(value.items())))
    else:
        setattr(request, field, value)
    with pytest.raises(ValueError, match=cause):
        Peer().executor.enqueue_request(request)


def test_an_executor_that_cannot_take_part_says_why():
    request = Peer().ticket_request(prompt(9))
    for engine, cause in (
        (Peer(block_size=8), "another layout: .* of 4 tokens, but .* of 8 tokens"),
        (Peer(transceiver=CacheTransceiver("other")), "another model: toy, but this one is other"),
        (Engine("cpu"), "needs an executor with a cache_transceiver"),
    ):
        with pytest.raises(ValueError, match=cause):
            engine.executor.enqueue_request(request)
    receiver = Peer(transceiver=CacheTransceiver("toy"))
    with pytest.raises(ValueError, match="only receives"):
        receiver.ticket_request(prompt(9))
    with pytest.raises(RuntimeError, match="already serves"):
        Peer(transceiver=receiver.transceiver)
    with pytest.raises(ValueError, match="tensor parallelism"):
        Peer(world_config=WorldConfig(2))
    uncached = model_config(kv_cache_type=KVCacheType.DISABLED)
    with pytest.raises(ValueError, match="nothing to hand over"):
        ex.Executor(uncached, ex.ExecutorConfig(), receiver.pool, CacheTransceiver("toy"))


def mutations(data, count):
    generator = random.Random(0)
    for _ in range(count):
        changed, at = bytearray(data), generator.randrange(len(data))
        changed[at : at + generator.choice([0, 1, 1, 4, len(data)])] = generator.choice(
            [b"", b"\xff" * 4, generator.randbytes(1), generator.randbytes(4)]
        )
        if changed != data:
            yield bytes(changed)


def test_damaged_params_are_refused():
    output = ex.OutputConfig(return_log_probs=True, top_log_probs=2)
    params = Peer().prefill(greedy(prompt(5), 2, output_config=output)).context_phase_params
    data = params.to_bytes()
    assert ex.ContextPhaseParams.from_bytes(data) == params
    with pytest.raises(ValueError, match="version 2, but version 1"):
        ex.ContextPhaseParams.from_bytes(data[:4] + b"\2" + data[5:])
    for damaged in mutations(data, 3000):
        with pytest.raises(ValueError, match="ContextPhaseParams"):
            ex.ContextPhaseParams.from_bytes(damaged)


def test_a_changed_ticket_claims_nothing_and_harms_no_receiver():
    sender, receiver = Peer(), Peer()
    request = sender.ticket_request(prompt(5))
    ticket, num_accepted = request.context_phase_params.ticket, 0
    for changed in mutations(ticket, 1500):
        with pytest.raises(ValueError, match="ticket"):
            sender.transceiver.claim(changed)
        request.context_phase_params.ticket = changed
        try:
            pull = receiver.take_pull(request)
        except ValueError:
            continue
        num_accepted += 1
        receiver.transceiver.finish_pull(pull.request_id, "refused")
        assert receiver.result(pull.request_id).error_msg == "refused"
    assert num_accepted
    assert sender.transceiver.is_held(ticket)
    assert receiver.used_blocks == 0


@pytest.mark.parametrize("policy", POLICIES)
def test_random_hand_overs_give_the_right_tokens_and_leak_no_block(policy):
    generator = random.Random(policy.value)
    expected = functools.cache(lambda tokens: reference(tokens, 5))
    sender = Peer(blocks=256)
    cache = ex.KvCacheConfig(host_cache_size=6 * sender.pool[0].nbytes)
    receiver = Peer(
        blocks=9, overlap_depth=2, scheduler_config=scheduled_by(policy), kv_cache_config=cache
    )
    prompts, pulls, spoilt = {}, [], set()

    def advance():
        receiver.step()
        pulls.extend(receiver.transceiver.next_pulls(0))
        if pulls and generator.random() < 0.4:
            pull = pulls.pop(generator.randrange(len(pulls)))
            error = "lost" if generator.random() < 0.2 else None
            receiver.pool[pull.destination_blocks] = (
                float("nan") if error else sender.pool[pull.source_blocks]
            )
            sender.transceiver.release(pull.ticket)
            receiver.transceiver.finish_pull(pull.request_id, error)
            spoilt.update([pull.request_id] if error else [])

    for _ in range(40):
        tokens = prompt(16, generator.randrange(3))[: generator.choice([3, 8, 13, 16])]
        request = (
            sender.ticket_request(tokens, 5) if generator.random() < 0.7 else greedy(tokens, 5)
        )
        prompts[receiver.executor.enqueue_request(request)] = tuple(tokens)
        for _ in range(generator.randrange(6)):
            advance()
        if generator.random() < 0.15:
            spoilt.add(victim := generator.choice(list(prompts)[-4:]))
            receiver.executor.cancel_request(victim)
    for _ in range(2000):
        advance()
    for request_id, tokens in prompts.items():
        [output] = receiver.final(request_id).output_token_ids
        assert output == expected(tokens)[: len(output) if request_id in spoilt else None]
    assert sender.used_blocks == receiver.used_blocks == 0
