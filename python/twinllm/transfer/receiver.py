"""Carries out an executor's pulls, beside its steps."""

import ipaddress
import socket
import threading
import time
from collections.abc import Sequence

import torch
from torch.utils.dlpack import from_dlpack

from twinllm.bindings.batch_manager import CachePull, CacheTransceiver
from twinllm.bindings.runtime import BufferManager, CudaStream
from twinllm.bindings.userbuffers import SharedPool
from twinllm.pool_layout import as_pool
from twinllm.transfer.channel import COUNT, SECONDS, Channel, Message, unpack
from twinllm.transfer.config import KVTransferConfig
from twinllm.transfer.gloo_link import RECEIVER, GlooLink
from twinllm.transfer.threads import TransferThread

# A sender occupies one at a time, so a silent sender holds up nobody else's pulls.
_NUM_THREADS = 4
_IDLE_CHECK_SECONDS = 1.0
# Waking a thread takes a good part of a copy within a GPU, so it stays awake this long instead.
_QUICK_ANSWER_SECONDS = 0.001


class _RefusedError(Exception):
    """The sender is well, but will not serve this ticket."""


class Receiver:
    def __init__(
        self, transceiver: CacheTransceiver, pool: torch.Tensor, config: KVTransferConfig
    ) -> None:
        self._transceiver = transceiver
        self._pool = pool
        self._config = config
        self._lock = threading.Lock()
        self._is_closing = False
        # By address. The transceiver gives a sender's pulls to one thread at a time.
        self._idle: dict[str, _Peer] = {}
        self._busy: set[_Peer] = set()
        self._threads = [TransferThread(self._run, "twinllm-receiver") for _ in range(_NUM_THREADS)]

    def close(self) -> None:
        """The transceiver must be closed."""
        with self._lock:
            self._is_closing = True
            for peer in self._busy:
                peer.interrupt()
        for thread in self._threads:
            thread.join()
        while self._idle:
            self._idle.popitem()[1].close()

    def _run(self) -> None:
        while True:
            try:
                pulls = self._transceiver.next_pulls(_IDLE_CHECK_SECONDS)
            except RuntimeError:  # The transceiver is closed.
                return
            self._pull_all(pulls)
            self._drop_dead_peers()

    def _pull_all(self, pulls: Sequence[CachePull]) -> None:
        outage = None  # Once the sender is gone, the rest need not wait for it too.
        for pull in pulls:
            cause = outage
            try:
                if outage is None:
                    self._pull(pull)
            except (_RefusedError, ValueError) as error:
                cause = str(error)
            except Exception as error:  # No request may be left waiting.
                cause = outage = str(error)
            if cause is not None:
                cause = f"the KV blocks did not come from the engine at {pull.address}: {cause}"
            self._transceiver.finish_pull(pull.request_id, cause)
            with self._lock:  # Only now, since the request need not wait for this.
                if (peer := self._idle.get(pull.address)) is not None:
                    peer.release()

    def _pull(self, pull: CachePull) -> None:
        with self._lock:
            peer = self._idle.pop(pull.address, None)
        if peer is not None and peer.has_left():
            peer.close()
            peer = None
        peer = peer or _Peer(pull.address, self._pool, self._config)
        with self._lock:
            self._busy.add(peer)
            if self._is_closing:
                peer.interrupt()
        try:
            peer.pull(pull)
        finally:
            with self._lock:
                self._busy.remove(peer)
                if is_reusable := peer.is_reusable:
                    self._idle[pull.address] = peer
            if not is_reusable:
                peer.close()

    def _drop_dead_peers(self) -> None:
        """A dead sender's pool stays allocated for as long as it is mapped here."""
        with self._lock:
            addresses = [address for address, peer in self._idle.items() if peer.has_left()]
            dead = [self._idle.pop(address) for address in addresses]
        for peer in dead:
            peer.close()


class _Peer:
    """The connection to one sender, and the route that its blocks take."""

    def __init__(self, address: str, pool: torch.Tensor, config: KVTransferConfig) -> None:
        host, _, port = address.rpartition(":")
        if not 0 < int(port) <= 0xFFFF:
            raise ValueError(f"there is no port {port}")
        # Never a name, whose look-up no timeout bounds.
        place = (str(ipaddress.ip_address(host)), int(port))
        self._pool = pool
        self._buffers = BufferManager(CudaStream(str(pool.device)))
        self._channel = Channel(socket.create_connection(place, config.timeout), config.timeout)
        self._may_map = config.direct
        self._mapped_pool: torch.Tensor | None = None
        self._link: GlooLink | None = None
        self._is_interrupted = False
        self._owes_release = False
        self.is_reusable = False

    def has_left(self) -> bool:
        """An idle sender says nothing, so anything to read is the end of the connection."""
        return self._channel.wait(0)

    def interrupt(self) -> None:
        self._is_interrupted = True
        self._channel.interrupt()

    def close(self) -> None:
        self._mapped_pool = self._link = None
        self._channel.close()

    def pull(self, pull: CachePull) -> None:
        """However it ends, nothing writes to the destination afterwards."""
        self.release()
        was_reusable, self.is_reusable = self.is_reusable, False
        sources, destinations = pull.source_blocks, pull.destination_blocks
        start = time.monotonic()
        try:
            # The claim's round trip hides behind the copy. If it is granted, the blocks have been
            # held all along; if not, what was copied is never used.
            is_copied = self._copy_directly(sources, destinations)
            end = start + self._claim(pull.ticket, stays_awake=is_copied and self._pool.is_cuda)
            if destinations and not is_copied:
                self._map_pool()
                if not self._copy_directly(sources, destinations):
                    self._receive(destinations)
        except _RefusedError:
            self.is_reusable = was_reusable  # A sender keeps only those who once had a ticket.
            raise
        finally:
            self._buffers.stream.synchronize()
        if time.monotonic() > end:
            raise TimeoutError("the pull outlasted its hold_time; raise that")
        self._owes_release = self.is_reusable = True

    def release(self) -> None:
        """Lets the sender free the blocks of the last pull, if it has not been told yet."""
        if self._owes_release:
            self._owes_release = False
            try:
                self._channel.send(Message.RELEASE)
            except OSError:  # The blocks are here, whatever has become of the sender.
                self._channel.interrupt()

    def _claim(self, ticket: bytes, *, stays_awake: bool) -> float:
        """Returns the seconds for which the blocks stay."""
        self._channel.send(Message.CLAIM, ticket)
        awake_until = time.monotonic() + _QUICK_ANSWER_SECONDS
        while stays_awake and not self._channel.wait(0) and time.monotonic() < awake_until:
            pass
        kind, body = self._channel.receive(Message.GRANTED, Message.REFUSED)
        if kind is Message.REFUSED:
            raise _RefusedError(body.decode(errors="replace"))
        return unpack(SECONDS, body)

    def _copy_directly(self, sources: list[int], destinations: list[int]) -> bool:
        if self._mapped_pool is None:
            return False
        self._buffers.copy_blocks(self._mapped_pool, sources, self._pool, destinations)
        return True

    def _map_pool(self) -> None:
        if not self._may_map:
            return
        self._may_map = False
        self._channel.send(Message.POOL)
        _, handle = self._channel.receive(Message.POOL)
        if handle and (memory := SharedPool.open(handle, str(self._pool.device))) is not None:
            self._mapped_pool = as_pool(from_dlpack(memory), self._pool.shape[1:], torch.uint8)

    def _receive(self, blocks: list[int]) -> None:
        self._channel.send(Message.BLOCKS, COUNT.pack(len(blocks)))
        if self._link is None:
            self._link = GlooLink(self._channel, RECEIVER, self._buffers, self._pool)
        for chunk in self._link.chunks(blocks):
            if self._is_interrupted:
                raise ConnectionError("this engine is closing")
            self._link.receive(chunk)
