"""Serves the blocks that an executor holds to receivers that show a ticket for them."""

import ipaddress
import logging
import socket
import threading
from contextlib import closing, suppress
from functools import partial

import torch

from twinllm.bindings.batch_manager import CacheTransceiver
from twinllm.bindings.runtime import BufferManager, CudaStream
from twinllm.transfer.channel import COUNT, MAX_SHORT_MESSAGE, SECONDS, Channel, Message, unpack
from twinllm.transfer.config import KVTransferConfig
from twinllm.transfer.gloo_link import SENDER, GlooLink
from twinllm.transfer.threads import TransferThread

# Connections that have yet to show a ticket. One more ends the oldest.
_MAX_STRANGERS = 64
_ACCEPT_RETRY_SECONDS = 0.1
_logger = logging.getLogger("twinllm")


def listen(config: KVTransferConfig) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(config.host, config.port, 0, socket.SOCK_STREAM)[0]
        if ipaddress.ip_address(address[0]).is_unspecified:
            raise ValueError(
                f"tickets carry the host, so it must be one that peers can reach, not {config.host}"
            )
        return socket.create_server(address, family=family)
    except OSError as error:
        raise OSError(f"cannot listen on {config.host} port {config.port}: {error}") from None


class Sender:
    """One thread accepts receivers, and one serves each."""

    def __init__(
        self,
        listener: socket.socket,
        transceiver: CacheTransceiver,
        pool: torch.Tensor,
        pool_handle: bytes,
        timeout: float,
    ) -> None:
        self._listener = listener
        self._new_session = partial(_Session, transceiver, pool, pool_handle)
        self._timeout = timeout
        self._closing = threading.Event()
        self._sessions: dict[_Session, TransferThread] = {}  # Only the accepting thread's.
        self._thread = TransferThread(self._accept_all, "twinllm-listener")

    def close(self) -> None:
        self._closing.set()
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()

    def _accept_all(self) -> None:
        while not self._closing.is_set():
            try:
                self._start(Channel(self._listener.accept()[0], self._timeout))
            except (OSError, RuntimeError):  # Out of descriptors or threads for now, or closing.
                self._closing.wait(_ACCEPT_RETRY_SECONDS)
        for session in self._sessions:
            session.channel.interrupt()
        while self._sessions:
            self._sessions.popitem()[1].join()

    def _start(self, channel: Channel) -> None:
        self._sessions = {
            one: thread for one, thread in self._sessions.items() if thread.is_alive()
        }
        strangers = [one for one in self._sessions if not one.has_shown_ticket]
        for stranger in strangers[: 1 - _MAX_STRANGERS]:
            stranger.channel.interrupt()
        session = self._new_session(channel)
        self._sessions[session] = TransferThread(session.run, "twinllm-sender")


class _Session:
    """One receiver's pulls, one after another."""

    def __init__(
        self,
        transceiver: CacheTransceiver,
        pool: torch.Tensor,
        pool_handle: bytes,
        channel: Channel,
    ) -> None:
        self.channel = channel
        self.has_shown_ticket = False
        self._transceiver = transceiver
        self._hold_seconds = transceiver.hold_time.total_seconds()
        self._pool = pool
        self._pool_handle = pool_handle
        self._link: GlooLink | None = None
        # A ticket has a word for each token and each block.
        self._max_ticket_bytes = 4 * len(pool) * (pool.shape[2] + 1) + MAX_SHORT_MESSAGE

    def run(self) -> None:
        try:
            with closing(self.channel):
                self._serve_ticket()
                while self.has_shown_ticket:
                    self.channel.wait()
                    self._serve_ticket()
        except (OSError, RuntimeError, MemoryError) as error:
            _logger.debug("the connection to a receiver has ended: %s", error)
        finally:
            self._link = None

    def _serve_ticket(self) -> None:
        _, ticket = self.channel.receive(Message.CLAIM, limit=self._max_ticket_bytes)
        try:
            blocks, num_tokens = self._transceiver.claim(ticket)
        except ValueError as error:
            self.channel.send(Message.REFUSED, str(error).encode())
            return
        self.has_shown_ticket = True
        try:
            self.channel.send(Message.GRANTED, SECONDS.pack(self._hold_seconds))
            self._serve_blocks(ticket, blocks, num_tokens)
        finally:
            self._transceiver.release(ticket)

    def _serve_blocks(self, ticket: bytes, blocks: list[int], num_tokens: int) -> None:
        while True:
            # A receiver that reads the pool is silent meanwhile, and was promised this long.
            kind, body = self.channel.receive(
                Message.RELEASE, Message.POOL, Message.BLOCKS, timeout=self._hold_seconds
            )
            if kind is Message.RELEASE:
                return
            if kind is Message.POOL:
                self.channel.send(Message.POOL, self._pool_handle)
            elif 1 <= (count := int(unpack(COUNT, body))) <= len(blocks):
                self._send(ticket, blocks[-count:], num_tokens)
            else:
                raise ConnectionError(f"it asked for {count} of {len(blocks)} blocks")

    def _send(self, ticket: bytes, blocks: list[int], num_tokens: int) -> None:
        if self._link is None:
            buffers = BufferManager(CudaStream(str(self._pool.device)))
            self._link = GlooLink(self.channel, SENDER, buffers, self._pool)
        for chunk in self._link.chunks(blocks):
            data = self._link.gather(chunk)
            if not self._transceiver.is_held(ticket):
                raise TimeoutError("its ticket expired, so the blocks may be another request's")
            if chunk[-1] == blocks[-1]:
                # Past the prompt's end is whatever an earlier request left there.
                data[-1, :, (num_tokens - 1) % data.shape[2] + 1 :] = 0
            self._link.send(data)
