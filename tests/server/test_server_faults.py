"""Bad requests, limits, bad clients and a failing engine."""

import http.client
import json
import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from serving import (
    HELLO,
    MAX_NUM_SEQS,
    SMALL,
    events_of,
    held,
    reply_of,
    serving,
    strict_json,
    wait_until,
)

from twinllm import LLM
from twinllm.engine.runner import Runner
from twinllm.server.protocol import ChatRequest, CompletionRequest

# The client calls /v1/completions deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
SHORT = {"prompt": [5], "max_tokens": 1}
LONG = {"prompt": [5], "max_tokens": 250, "ignore_eos": True}
FLOATS = ["temperature", "top_p", "min_p"]
FLOATS += ["repetition_penalty", "presence_penalty", "frequency_penalty"]


def assert_refused(server, path, body, param, *words):
    reply = server.call(path, body)
    assert (reply.status, reply.error["param"]) == (400, param), (body, reply.text)
    assert all(word in reply.error["message"] for word in words), reply.text


def test_a_bad_value_names_its_field(server):
    cases = [(name, float(value)) for name in FLOATS for value in ("nan", "inf", "-inf")]
    cases += [("repetition_penalty", 0), ("logit_bias", {"5": float("nan")}), ("top_k", 0.01)]
    cases += [("seed", -(2**63) - 1), ("seed", 2**64), ("n", 0), ("n", 129), ("max_tokens", 0)]
    cases += [("max_tokens", 2**31), ("min_tokens", -1), ("temperature", "hot"), ("stop", [""])]
    cases += [("stop", ["a"] * 257), ("stop", "a" * 4097), ("prompt_logprobs", 21)]
    cases += [("stream_options", {"include_usage": True}), ("cache_salt", "a" * 100_000)]
    cases += [("bad_words", [" "]), ("bad_words", ["a"] * 257), ("allowed_token_ids", [])]
    cases += [("allowed_token_ids", [5] * (2**17 + 1))]
    for name, value in cases:
        assert_refused(server, COMPLETIONS, {"prompt": "a", name: value}, name, name)
        assert_refused(server, CHAT, {"messages": HELLO, name: value}, name, name)
    assert_refused(server, COMPLETIONS, SHORT | {"bad_words": ["a" * 65]}, "bad_words[0]", "64")
    assert_refused(server, COMPLETIONS, {"prompt": "a", "logprobs": 21}, "logprobs", "20")
    for fields in ({"top_logprobs": 1}, {"logprobs": True, "top_logprobs": 21}):
        assert_refused(server, CHAT, {"messages": HELLO} | fields, "top_logprobs", "top_logprobs")


@pytest.mark.parametrize("token", [-1, 320, 2**31])
def test_a_bad_token_id_is_named(server, token):
    for name, value in [
        ("prompt", [token]),
        ("stop_token_ids", [token]),
        ("logit_bias", {token: 1}),
        ("allowed_token_ids", [token]),
    ]:
        assert_refused(server, COMPLETIONS, SHORT | {name: value, "stream": True}, name, str(token))


def test_bad_prompts_and_messages(server):
    for prompt, word in [
        (None, "required"),
        ([], "empty"),
        ([5, "a"], "token ids"),
        ([5.5], "token ids"),
        ([[5], [5] * 256], "prompt 1"),
        ("a" * 100_000, "256"),
        (["a"] * 4097, "4096"),
    ]:
        assert_refused(server, COMPLETIONS, {"prompt": prompt}, "prompt", word)
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    for message, param, word in [
        ({"role": "user", "content": [image]}, "messages[0].content[0]", "image_url"),
        ({"role": "tool", "content": "a"}, "messages[0].role", "tool"),
        ({"role": "user"}, "messages[0].content", "required"),
        ({**HELLO[0], "tool_calls": [{}]}, "messages[0].tool_calls", "not supported"),
        ({"role": "user", "content": "a " * 300}, "messages", "256"),
    ]:
        assert_refused(server, CHAT, {"messages": [message]}, param, word)
    assert_refused(server, CHAT, {"messages": []}, "messages", "at least one")


def test_a_prompt_that_is_too_long_has_openais_code(server, llm, monkeypatch):
    for prompt in ([5] * 256, "a" * 100_000):
        assert (
            server.call(COMPLETIONS, {"prompt": prompt}).error["code"] == "context_length_exceeded"
        )
    monkeypatch.setattr(llm.get_tokenizer(), "chat_template", None)
    assert_refused(server, CHAT, {"messages": HELLO}, "messages", "--chat-template")


def test_a_template_with_a_slip_stops_the_start(llm):
    with pytest.raises(ValueError, match="line 2 of the chat template"):
        serving(llm, chat_template="{{ messages }}\n{% if %}").__enter__()


def test_an_offer_of_http_2_is_declined_and_long_headers_are_refused(server):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAEA"}
    headers = offer | {"Content-Type": "application/json", "Cookie": "a" * 40_000}
    body = json.dumps(SHORT).encode() + b"\r\n" * 50_000
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    for _ in range(3):  # Neither a body nor an earlier request counts towards the limit.
        connection.request("POST", COMPLETIONS, body, headers)
        assert strict_json(connection.getresponse().read())["choices"]
    connection.close()
    with socket.create_connection(("127.0.0.1", server.port), 60) as endless:
        endless.sendall(b"GET /health HTTP/1.1\r\nCookie: ".ljust(2**16 + 1, b"a"))
        assert endless.recv(12) == b"HTTP/1.1 431"


def test_a_head_that_ends_in_the_bodys_packet(server):
    body = json.dumps(SHORT).encode().ljust(100_000)
    head = f"POST {COMPLETIONS} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    with socket.create_connection(("127.0.0.1", server.port), 60) as connection:
        connection.sendall(f"{head}Content-Length: {len(body)}\r\n".encode())
        assert server.call("/health").status == 200  # The server has read the first part by now.
        connection.sendall(b"\r\n" + body)
        assert connection.recv(12) == b"HTTP/1.1 200"


def test_a_text_in_the_settings_is_one_key_and_not_its_letters(llm):
    with serving(llm, api_keys="secret") as server:
        for key, status in [("s", 401), ("secret", 200)]:
            assert (
                server.call("/v1/models", None, {"Authorization": f"Bearer {key}"}).status == status
            )


def test_errors_of_http_have_openais_shape(server, client):
    for body in [b"", b"{", b"[]", b"\xff", b"[" * 100_000, b'{"prompt": "\\ud800"}']:
        assert server.call(COMPLETIONS, body).status == 400
    assert server.call(COMPLETIONS, SHORT, {"Content-Type": "text/plain"}).status == 415
    assert server.call(COMPLETIONS).status == 405
    assert "/v1/embeddings" in server.call("/v1/embeddings", {}).error["message"]
    with pytest.raises(openai.NotFoundError, match="tiny") as raised:
        client.completions.create(model="other", prompt="a")
    assert raised.value.code == "model_not_found"


def test_no_body_makes_the_server_fail(server):
    rng = random.Random(0)
    values = [None, True, -1, 0, 1, 2, 2**70, 0.5, 1e400, "", "a", "{x}", [], [1], ["a"], [[1]], {}]
    values += [{"1": 1}, {"a": None}, {"tokenize": True}, [{}], [{"role": "user", "content": [1]}]]
    statuses = set()
    for _ in range(300):
        path, kind, body = rng.choice(
            [(COMPLETIONS, CompletionRequest, SHORT), (CHAT, ChatRequest, {"messages": HELLO})]
        )
        changes = {name: rng.choice(values) for name in rng.sample(sorted(kind.model_fields), 2)}
        text = json.dumps(body | changes | {"max_tokens": 2}).encode()
        if rng.random() < 0.1:
            text = text[: rng.randrange(len(text))] + rng.randbytes(2)
        statuses.add(server.call(path, text).status)
    assert statuses - {404} == {200, 400}


def test_keys_origins_and_the_size_of_a_body(llm):
    origin = {"Origin": "https://example.org"}
    settings = {"api_keys": ["one", "two"], "allowed_origins": [*origin.values()]}
    with serving(llm, max_body_bytes=100, **settings) as server:
        with server.client("two") as client:
            assert client.completions.create(model="tiny", **SHORT).choices
        with server.client("on") as client, pytest.raises(openai.AuthenticationError):
            client.models.list()
        assert server.call(COMPLETIONS, SHORT).status == 401
        assert server.call(COMPLETIONS, SHORT, {"Authorization": "Bearer \xe9"}).status == 401
        assert {server.call(path).status for path in ("/health", "/version", "/metrics")} == {200}
        asking = origin | {"Access-Control-Request-Method": "POST"}
        reply = server.call(CHAT, headers=asking, method="OPTIONS")
        assert reply.headers["access-control-allow-origin"] == origin["Origin"]

        key = {"Authorization": "Bearer one"}
        assert server.call(COMPLETIONS, b"", key | {"Content-Length": 101}).status == 413
        unannounced = server.call(COMPLETIONS, iter([b" " * 60] * 2), key)
        assert (unannounced.status, "100" in unannounced.error["message"]) == (413, True)


def test_a_body_that_never_comes_times_out(server, monkeypatch):
    monkeypatch.setattr("twinllm.server.intake.BODY_SECONDS", 0.01)
    assert server.call(COMPLETIONS, b"{", {"Content-Length": 2}).status == 408


def test_a_full_queue_gives_429_until_it_drains(llm):
    with serving(llm, max_num_queued_reqs=3) as server:
        with held(llm):
            waiting = server.send(COMPLETIONS, SHORT | {"prompt": [[5], [6]]})
            wait_until(lambda: llm.num_unfinished_requests == 3)
            for path, body in [(COMPLETIONS, SHORT), (CHAT, {"messages": HELLO})]:
                reply = server.call(path, body)
                assert (reply.status, reply.headers["retry-after"]) == (429, "1")
        assert reply_of(waiting).status == 200
        assert server.call(COMPLETIONS, SHORT).status == 200


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("is_queued", [False, True])
def test_a_client_that_goes_has_its_request_aborted(server, llm, stream, is_queued):
    def aborted():
        return server.metric("request_success_total", finished_reason="abort")

    before = aborted()
    with held(llm, n=MAX_NUM_SEQS if is_queued else 1) as step:
        connection = server.send(COMPLETIONS, LONG | {"stream": stream})
        wait_until(lambda: llm.num_unfinished_requests == 2)
        for _ in range(4):
            step()
        assert server.metric("num_requests_waiting") == is_queued
        assert server.metric("kv_cache_usage_perc") > 0
        connection.close()
        # Each round trip shows that the server's loop has turned.
        assert aborted() == aborted() == before
        for _ in range(4):
            step()
        wait_until(lambda: aborted() == before + 1)
        assert llm.num_unfinished_requests == 1


def test_a_client_that_does_not_read_holds_no_block_and_loses_no_text(server, llm):
    body = {"messages": HELLO, "n": 4, "max_tokens": 100, "ignore_eos": True, "stream": True}
    connection = server.send(CHAT, body | {"logprobs": True, "top_logprobs": 20})
    reply = connection.getresponse()
    wait_until(lambda: not llm.num_unfinished_requests)
    assert not llm.get_current_stats().kv_cache_stats.used_num_blocks
    assert server.call(COMPLETIONS, SHORT).status == 200
    choices = [event["choices"][0] for event in events_of(reply.read().decode())]
    connection.close()
    assert sum(len(one["logprobs"]["content"]) for one in choices if one["logprobs"]) == 400
    assert len(choices) < 400


def test_long_prompts_being_tokenized_hold_up_nobody(server, llm, monkeypatch):
    encode, entered, done = llm.encode, threading.Event(), threading.Event()

    def slowly(text, **options):
        if len(text) > 1000:
            entered.set()
            done.wait(60)
        return encode(text[:10], **options)

    monkeypatch.setattr(llm, "encode", slowly)
    with ThreadPoolExecutor(4) as threads:
        body = {"prompt": "a" * 100_000, "max_tokens": 1}
        long = [threads.submit(server.call, COMPLETIONS, body) for _ in range(4)]
        assert entered.wait(60)
        assert server.call(CHAT, {"messages": HELLO, "max_tokens": 2}).status == 200
        assert not any(future.done() for future in long)
        done.set()
    assert {future.result().status for future in long} == {200}


def test_requests_that_outlast_a_shutdown_are_told_so(llm, caplog):
    with held(llm), serving(llm, shutdown_seconds=0) as server:
        whole, streamed = (server.send(COMPLETIONS, LONG | {"stream": on}) for on in (False, True))
        wait_until(lambda: llm.num_unfinished_requests == 3)
    assert "shutting down" in reply_of(whole).error["message"]
    assert "shutting down" in events_of(reply_of(streamed).text)[-1]["error"]["message"]
    assert not any(record.exc_info for record in caplog.records)


def test_a_failed_step_reaches_every_client_and_health(served_folder, device, monkeypatch):
    both_wait = threading.Event()

    def fail(*_):
        both_wait.wait(60)
        raise ZeroDivisionError("the cause")

    with (
        LLM(served_folder, device=device, enforce_eager=True, **SMALL) as llm,
        serving(llm) as server,
        server.client() as client,
    ):
        monkeypatch.setattr(Runner, "_run_eagerly", fail)
        whole = server.send(COMPLETIONS, SHORT)
        stream = client.chat.completions.create(model="tiny", messages=HELLO, stream=True)
        wait_until(lambda: llm.num_unfinished_requests == 2)
        both_wait.set()
        with pytest.raises(openai.APIError, match="the cause"):
            list(stream)
        for reply in (reply_of(whole), server.call(COMPLETIONS, SHORT), server.call("/health")):
            assert (reply.status, "the cause" in reply.error["message"]) == (503, True)
        assert server.metric("generation_tokens_total") == 0
        assert strict_json(server.call("/version").text)["version"]
