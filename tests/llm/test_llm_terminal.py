"""`twinllm chat` and `twinllm generate --input`."""

import json
import os
import random
import re
import sys
import threading

import pytest
from typer.testing import CliRunner

from tiny_models import greedy
from twinllm.cli import app
from twinllm.cli.generate_file import generate_file
from twinllm.cli.prompt_file import PromptFormat, PromptLine, read_prompts


@pytest.fixture
def run(model_folder, device):
    flags = ["--model", model_folder, "--device", device, "--enforce-eager", "--num-kv-blocks", 64]
    flags += ["--temperature", 0, "--max-tokens", 4, "--ignore-eos"]

    def run(*arguments, typed=None):
        return CliRunner().invoke(app, [str(one) for one in (*arguments, *flags)], input=typed)

    return run


@pytest.fixture
def read(tmp_path):
    def read(content, name="prompts.txt", kind=PromptFormat.AUTO):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(read_prompts(tmp_path / name, kind))

    return read


def test_chat_keeps_the_conversation_and_reuses_its_cache(run, llm):
    typed = f"hello\n\n{'a ' * 300}\none two\n/clear\nhello\n/exit\nunread\n"
    result = run("chat", "--system-prompt", "three", "--verbose", typed=typed)
    messages, answers = [{"role": "system", "content": "three"}], []
    for line in ("hello", "one two"):
        messages.append({"role": "user", "content": line})
        answers.append(llm.chat(messages, greedy(4))[0].outputs[0].text)
        messages.append({"role": "assistant", "content": answers[-1]})
    assert result.stdout_bytes.decode() == "".join(f"{one}\n" for one in (*answers, answers[0]))
    assert result.stderr.count("error:") == 1
    first, second, third = re.findall(r"\[(\d+) tokens in, (\d+) cached", result.stderr)
    assert int(second[1]) >= int(first[0]) == int(third[0])


def test_ctrl_c_ends_an_answer_and_not_the_chat(run, monkeypatch):
    def interrupt(text, out):
        raise KeyboardInterrupt

    monkeypatch.setattr(sys.modules["twinllm.cli.chat"], "write_text", interrupt)
    result = run("chat", typed="hello\nhello\n")
    assert (result.exit_code, result.stdout) == (0, "\n\n")


def test_results_keep_the_files_order_and_bad_lines_are_named(run, llm, tmp_path):
    lines = [
        '{"prompt": "hello", "max_tokens": 40, "id": 7}',
        '{"prompt": "oops',
        "",
        '{"Messages": [{"role": "user", "content": "one"}]}',
        '{"prompt": [5, 999], "id": 8}',
        '{"prompt": "a", "top_k": "many"}',
        '{"prompt": "a", "max_token": 3}',
        '{"messages": [5]}',
        "[5, 6]",
    ]
    (tmp_path / "prompts.jsonl").write_text("\n".join(lines))
    result = run("generate", "--input", tmp_path / "prompts.jsonl")
    results = {one["line"]: one for one in map(json.loads, result.stdout.splitlines())}
    assert (result.exit_code, list(results)) == (1, [1, 2, 4, 5, 6, 7, 8, 9])
    chat = llm.encode_chat([{"role": "user", "content": "one"}])
    outputs = llm.generate(["hello", chat, [5, 6]], [greedy(40), greedy(4), greedy(4)])
    assert [results[line]["text"] for line in (1, 4, 9)] == [o.outputs[0].text for o in outputs]
    assert (results[1]["extra"], results[5]["extra"]) == ({"id": 7}, {"id": 8})
    for line, word in {2: "JSON", 5: "999", 6: "top_k", 7: "max_tokens", 8: "role"}.items():
        assert word in results[line]["error"]
        assert f"line {line}: {results[line]['error']}" in result.stderr


def test_a_result_is_written_while_the_input_is_still_open(llm, monkeypatch):
    written = threading.Semaphore(0)
    monkeypatch.setattr("builtins.print", lambda *_, **__: written.release())

    def lines():
        for number in (1, 2):
            yield PromptLine(number, prompt="hello")
            assert written.acquire(timeout=60)

    assert generate_file(llm, lines(), greedy(2), as_chat=True) == 0


def test_a_pipe_is_read_like_a_file(run):
    reader, writer = os.pipe()
    os.write(writer, b"hello\none\n")
    os.close(writer)
    result = run("generate", "--input", f"/dev/fd/{reader}")
    os.close(reader)
    assert [json.loads(line)["line"] for line in result.stdout.splitlines()] == [1, 2]


@pytest.mark.parametrize(
    "content",
    [
        "a\u2028b\n聪",
        "\ufeffa\u2028b \r\n\r\n \r\n\ufeff聪\t\r\n",
        "a\u2028b\r聪\r",
        '\ufeff\n{"PROMPT ": "a\u2028b"},\r\n"聪"\r\n',
    ],
)
def test_prompts_as_people_save_them(read, content):
    assert [line.prompt for line in read(content)] == ["a\u2028b", "聪"]


def test_settings_and_roles_as_tables_export_them(read):
    settings = '"Max Tokens": 12.0, "top_p": "0.5", "ignore_eos": "false", "seed": null'
    (line,) = read('{"messages": [{"Role": "User ", "content": "a"}], ' + settings + "}")
    assert line.messages == [{"role": "user", "content": "a"}]
    assert json.dumps(line.sampling) == '{"max_tokens": 12, "top_p": 0.5, "ignore_eos": false}'


def test_a_setting_from_a_request_is_followed_or_refused(read):
    settings = '"max_completion_tokens": 3, "logit_bias": {"5": 1}, "logprobs": false'
    (line,) = read('{"messages": [{"role": "developer", "content": "a"}], ' + settings + "}")
    assert (line.sampling, line.extra) == ({"max_tokens": 3, "logit_bias": {5: 1}}, {})
    assert line.messages[0]["role"] == "system"
    bans = {"allowed_token_ids": [5], "bad_words": ["b"]}
    assert read(json.dumps({"prompt": "a"} | bans))[0].sampling == bans
    for setting, word in [('"logprobs": 0', "logprobs"), ('"id": 1e999', "1e999")]:
        assert word in read('{"prompt": "a", ' + setting + "}")[0].error


def test_what_cannot_be_read_is_named(read, monkeypatch):
    assert [line.error and "UTF-8" in line.error for line in read(b"caf\xe9\nb")] == [True, None]
    assert all("UTF-8" in line.error for line in read("a\nb\n".encode("utf-16")))
    assert "nested" in read('{"prompt":' + "[" * 100_000)[0].error
    with pytest.raises(ValueError, match="no prompts"):
        read("\n")
    with pytest.raises(ValueError, match="one JSON document"):
        read('[\n"a",\n"b"\n]')
    assert read('{"prompt": "a"}', kind=PromptFormat.TEXT)[0].prompt == '{"prompt": "a"}'
    monkeypatch.setattr("twinllm.cli.prompt_file.MAX_LINE_CHARACTERS", 5)
    long, short = read("a" * 23 + "\n12345\n")
    assert ("limit" in long.error, short.number, short.prompt) == (True, 2, "12345")


def test_every_damaged_line_gives_a_prompt_or_an_error(read):
    rng = random.Random(0)
    lines = [b'{"prompt": "a"}']
    for _ in range(500):
        line = bytearray(b'{"prompt": [1, 22], "seed": 3, "id": {"a": null}}')
        line[rng.randrange(len(line))] = rng.choice(b'09e.,:-"{}[]\\\0\xff ')
        lines.append(line)
    found = read(b"\n".join(lines))
    assert [line.number for line in found] == list(range(1, 502))
    assert {(line.prompt is None, line.error is None) for line in found} == {
        (True, False),
        (False, True),
    }
