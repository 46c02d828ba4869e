"""Completes a file of prompts, all at once, and prints JSON Lines in the file's order."""

import asyncio
import json
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from twinllm.cli.prompt_file import PromptLine
from twinllm.cli.terminal import write_text
from twinllm.engine.sampling_params import SamplingParams
from twinllm.llm import LLM

# Lines read ahead of the one that is to be written next. It bounds memory for any size of file.
_READ_AHEAD = 4096

Result = dict[str, Any]


def generate_file(
    llm: LLM, lines: Iterable[PromptLine], params: SamplingParams, *, as_chat: bool
) -> int:
    """Returns the number of bad lines."""
    return asyncio.run(_FileRun(llm, params, as_chat).run(lines))


class _FileRun:
    def __init__(self, llm: LLM, params: SamplingParams, as_chat: bool) -> None:
        self._llm = llm
        self._params = params
        self._as_chat = as_chat
        # In the file's order. None or an error follows the last.
        self._results: asyncio.Queue[asyncio.Task[Result] | Exception | None] = asyncio.Queue()
        self._places = threading.Semaphore(_READ_AHEAD)

    async def run(self, lines: Iterable[PromptLine]) -> int:
        loop = asyncio.get_running_loop()
        # A daemon, because it may be waiting on a pipe when Ctrl-C comes.
        threading.Thread(target=self._read, args=(lines, loop), daemon=True).start()
        num_bad = 0
        while (pending := await self._results.get()) is not None:
            if isinstance(pending, Exception):
                raise pending
            result = await pending
            if "error" in result:
                num_bad += 1
                write_text(f"line {result['line']}: {result['error']}\n", sys.stderr)
            # Plain ASCII: it cannot steer a terminal, and no reader finds a line's end inside it.
            print(json.dumps(result), flush=True)
            self._places.release()
        return num_bad

    def _read(self, lines: Iterable[PromptLine], loop: asyncio.AbstractEventLoop) -> None:
        ending: Exception | None = None
        try:
            for line in lines:
                self._places.acquire()
                loop.call_soon_threadsafe(self._start, line)
        except Exception as error:  # The loop raises it, after the results before it.
            ending = error
        with suppress(RuntimeError):  # The loop has ended.
            loop.call_soon_threadsafe(self._results.put_nowait, ending)

    def _start(self, line: PromptLine) -> None:
        self._results.put_nowait(asyncio.create_task(self._complete(line)))

    async def _complete(self, line: PromptLine) -> Result:
        result: Result = {"line": line.number}
        try:
            result |= await self._generate(line) if line.error is None else {"error": line.error}
        except (ValueError, TypeError, OverflowError) as error:
            result["error"] = str(error).removeprefix("prompt 0: ")
        return result | {"extra": line.extra} if line.extra else result

    async def _generate(self, line: PromptLine) -> Result:
        prompt, messages = line.prompt, line.messages
        if self._as_chat and isinstance(prompt, str):
            messages = [{"role": "user", "content": prompt}]
        if messages is not None:
            prompt = self._llm.encode_chat(messages)
        assert prompt is not None
        params = replace(self._params, **line.sampling) if line.sampling else self._params
        (output,) = await self._llm.generate_async([prompt], params)
        (sample,) = output.outputs
        has_text = not self._llm.config.args.skip_tokenizer_init
        return {
            **({"text": sample.text} if has_text else {"token_ids": sample.token_ids}),
            "finish_reason": sample.finish_reason,
            "prompt_tokens": len(output.prompt_token_ids),
            "completion_tokens": len(sample.token_ids),
        }
