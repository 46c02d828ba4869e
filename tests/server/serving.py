"""A real server on loopback, and ways to hold its engine still."""

import http.client
import json
import socket
import threading
import time
from contextlib import contextmanager

import openai
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from tiny_models import greedy
from twinllm.cli import app
from twinllm.server.app import create_app
from twinllm.server.listener import HttpServer, bind
from twinllm.server.settings import ServerSettings

MAX_NUM_SEQS = 8
SMALL = {
    "block_size": 4,
    "num_kv_blocks": 1024,
    "max_num_seqs": MAX_NUM_SEQS,
    "max_num_batched_tokens": 32,
}
HELLO = [{"role": "user", "content": "hello"}]


def strict_json(text):
    def refuse(name):
        raise AssertionError(f"{name} is not JSON")

    return json.loads(text, parse_constant=refuse)


def events_of(text):
    *events, done, rest = text.split("\n\n")
    assert (done, rest) == ("data: [DONE]", "")
    return [strict_json(event.removeprefix("data: ")) for event in events]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def run(*arguments, **options):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], **options)


class Server:
    def __init__(self, url):
        self.url = url
        self.port = int(url.rpartition(":")[2])

    def client(self, api_key="none"):
        """The official client, which here also checks each reply against its own types."""
        return openai.OpenAI(
            base_url=f"{self.url}/v1",
            api_key=api_key,
            max_retries=0,
            http_client=openai.DefaultHttpxClient(trust_env=False, verify=False),
            _strict_response_validation=True,
        )

    def send(self, path, body=None, headers=(), method=None, **options):
        """Returns the connection, with the reply unread."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request(
            method or ("GET" if body is None else "POST"),
            path,
            json.dumps(body) if isinstance(body, dict) else body,
            {"Content-Type": "application/json", **dict(headers)},
            **options,
        )
        return connection

    def call(self, *arguments, **options):
        return reply_of(self.send(*arguments, **options))

    def metric(self, name, **labels):
        (value,) = (
            sample.value
            for family in text_string_to_metric_families(self.call("/metrics").text)
            for sample in family.samples
            if sample.name == f"vllm:{name}" and labels.items() <= sample.labels.items()
        )
        return value


def reply_of(connection):
    reply = connection.getresponse()
    reply.text = reply.read().decode()
    connection.close()
    if reply.status >= 400:
        reply.error = strict_json(reply.text)["error"]
        openai.types.ErrorObject.model_validate(reply.error, strict=True)
    return reply


@contextmanager
def serving(llm, shutdown_seconds=10, **settings):
    application = create_app(llm, ServerSettings(served_model_names=["tiny", "a/b"], **settings))
    with bind("127.0.0.1", 0) as listener:
        # So that a client that does not read soon makes the server wait.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        server = HttpServer(
            application, listener, log_config=None, timeout_graceful_shutdown=shutdown_seconds
        )
        with server.running() as url:
            yield Server(url)


@contextmanager
def held(llm, n=1):
    """Stops the engine inside a step of `n` sequences. Gives a function that lets it step once."""
    entered, permits, is_over = threading.Semaphore(0), threading.Semaphore(0), threading.Event()
    seen = set()

    def wait(output_ids, logits):
        if len(output_ids) not in seen and not is_over.is_set():
            seen.add(len(output_ids))
            entered.release()
            permits.acquire()
        return logits

    def step():
        permits.release()
        assert entered.acquire(timeout=60)

    with llm.stream([5], greedy(250, n=n, logits_processors=[wait])):
        try:
            assert entered.acquire(timeout=60)
            yield step
        finally:
            is_over.set()
            permits.release()
