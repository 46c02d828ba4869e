"""Reads a command line as vLLM's commands would."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from typer.core import TyperCommand

from twinllm.cli.list_options import ListOptionsCommand
from twinllm.engine import vllm_options

_SHORT = {
    "-tp": "--tensor-parallel-size",
    "-ep": "--enable-expert-parallel",
    "-pp": "--pipeline-parallel-size",
    "-dp": "--data-parallel-size",
    "-q": "--quantization",
}
_SIZES = ("--max-model-len", "--max-num-batched-tokens")
_UNITS = {"k": 10**3, "m": 10**6, "K": 2**10, "M": 2**20}
_FIXED: vllm_options.FixedOptions = {
    **vllm_options.OF_LLM,
    "allow_credentials": (False,),
    "chat_template_content_format": vllm_options.OF_CALLS["chat_template_content_format"],
    "disable_fastapi_docs": (True,),
    "disable_log_requests": (True,),
    "enable_auto_tool_choice": (False,),
    "enable_log_requests": (False,),
    "enable_prompt_tokens_details": (True,),
    "response_role": ("assistant",),
}


class VllmFlagsCommand(TyperCommand):
    """Takes `-tp`, underscores, sizes such as `32k`, and flags that say what happens anyway."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = {name: one for one in self.params for name in (*one.opts, *one.secondary_opts)}
        words, plain = iter(args), []
        for word in words:
            name, has_value, value = word.partition("=")
            flag = _SHORT.get(name, name.replace("_", "-"))
            if word == "--":
                plain += [word, *words]
            elif not (word.startswith("--") or name in _SHORT):
                plain.append(word)
            elif flag not in options:
                if not _is_fixed(flag, iter([value]) if has_value else words):
                    plain.append(word)
            elif getattr(options[flag], "is_flag", False):
                plain.append(flag + has_value + value)
            elif (given := value if has_value else next(words, None)) is None:
                plain.append(flag)
            else:
                plain.append(f"{flag}={_size(given) if flag in _SIZES else given}")
        return super().parse_args(ctx, plain)


class ServeCommand(VllmFlagsCommand, ListOptionsCommand):
    """Also takes several keys or names after one flag."""


def _is_fixed(flag: str, values: Iterator[str]) -> bool:
    """Whether the flag is one of those that twinllm cannot change. Another value raises."""
    name = flag.removeprefix("--").removeprefix("no-").replace("-", "_")
    if (allowed := _FIXED.get(name)) is None:
        return False
    if any(isinstance(one, bool) for one in allowed):
        if flag.startswith("--no-") == (True in allowed):
            raise ValueError(f"{flag} is not supported")
    elif (value := next(values, "")) not in (texts := [*map(str, allowed), "None"]):
        hint = f", except as {texts[0]}" if allowed else ""
        raise ValueError(f"{flag} {value} is not supported{hint}")
    return True


def _size(text: str) -> str:
    if found := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)([kKmM])", text):
        return str(int(Decimal(found[1]) * _UNITS[found[2]]))
    return "-1" if text.lower() == "auto" else text
