"""The engine's two threads, from start-up to a clean exit."""

import logging
import os
import threading
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from functools import partial

import torch

from twinllm.engine import graphs
from twinllm.engine.config import EngineConfig
from twinllm.engine.logits_processing import process_logits
from twinllm.engine.router import EngineStoppedError, Router
from twinllm.engine.runner import Runner
from twinllm.models.definition import ModelDefinition
from twinllm.transfer.threads import TransferThread

MakeRunner = Callable[[ModelDefinition, EngineConfig, Callable[[], None]], Runner]

_CLOSED = "the LLM is closed"
_logger = logging.getLogger("twinllm")


class _EngineThread(threading.Thread):
    def __init__(self, target: Callable[[], None], name: str) -> None:
        # A daemon, because Python joins other threads before the exit hook that stops this one.
        super().__init__(target=target, name=name, daemon=True)


class Engine:
    """One thread loads the model, lends itself to the executor and frees all; one runs the router.

    Loading on a fresh thread also spares a forked process its parent's dead OpenMP workers.
    """

    def __init__(
        self, definition: ModelDefinition, config: EngineConfig, make_runner: MakeRunner = Runner
    ) -> None:
        self._config = config
        self._pid = os.getpid()
        self._is_closing = False
        self._router: Router | None = None
        self._started: Future[None] = Future()
        self._thread = _EngineThread(partial(self._main, definition, make_runner), "twinllm-engine")
        self._thread.start()
        try:
            self._started.result()
        except BaseException:
            self.close()
            raise

    @property
    def router(self) -> Router:
        self.check_process()
        assert self._router is not None
        return self._router

    def check_process(self) -> None:
        if os.getpid() != self._pid:
            raise RuntimeError(
                f"this LLM belongs to process {self._pid}, and its threads did not survive the "
                "fork; build the LLM in the process that uses it"
            )

    def cancel(self, ids: Sequence[int]) -> None:
        if os.getpid() == self._pid:
            self.router.cancel(ids)

    def close(self) -> None:
        """Stops the engine and waits until its memory is free. Safe from any thread, many times."""
        if os.getpid() != self._pid:
            return
        self._is_closing = True
        if self._router is not None:
            self._router.stop(_CLOSED)
        # The garbage collector or a logits processor may call this on a thread that ours waits for.
        if not isinstance(threading.current_thread(), _EngineThread | TransferThread):
            self._thread.join()

    def _check_stop(self) -> None:
        if self._is_closing:
            raise EngineStoppedError(_CLOSED)

    def _main(self, definition: ModelDefinition, make_runner: MakeRunner) -> None:
        runner = None
        try:
            # Not inference mode: the tensors that a capture leaves in torch's default generator
            # would then break the user's own captures.
            with torch.no_grad():
                runner = make_runner(definition, self._config, self._check_stop)
                self._serve(runner)
        except BaseException as error:  # The constructor raises it.
            _clear_frames(error)
            self._started.set_exception(error)
        finally:
            is_on_gpu = self._config.device.type == "cuda"
            with graphs.EXCLUSIVE if is_on_gpu else nullcontext():
                if runner is not None:
                    runner.close()
                del runner
                if is_on_gpu:
                    # After a fault of the device nothing can be freed, and that was reported.
                    with suppress(RuntimeError):
                        torch.cuda.empty_cache()

    def _serve(self, runner: Runner) -> None:
        router = self._router = Router(runner.executor)
        self._check_stop()
        router_thread = _EngineThread(partial(router.run, runner.check_results), "twinllm-router")
        router_thread.start()
        self._started.set_result(None)
        try:
            runner.run(partial(process_logits, router=router))
        except BaseException as error:
            if not self._is_closing:
                _logger.exception("a step failed, and the engine has stopped")
            router.stop(f"the engine stopped because a step failed: {error!r}")
        router_thread.join()


def _clear_frames(error: BaseException | None) -> None:
    """The frames of a failed start hold the half-loaded model for as long as the error lives."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
