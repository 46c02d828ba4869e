"""Prompts are read once, and their ids become a list only for a reader."""

import copy
import dataclasses
import gc
import pickle
import tracemalloc

import numpy as np
import pytest
import torch

from tiny_models import greedy, prompt_of
from twinllm.engine.collector import collector_off


@pytest.mark.parametrize("form", [list, np.array, torch.tensor])
def test_changing_a_prompt_afterwards_changes_no_output(form, llm):
    ids = prompt_of(9)
    given = form(ids)
    stream = llm.stream([given], greedy(2))
    given[0], given[-1] = 1, 1
    assert all(output.prompt_token_ids == ids for output in stream)


@pytest.mark.parametrize("form", [np.array, torch.tensor])
def test_the_rows_of_a_matrix_are_prompts(form, llm):
    rows = [prompt_of(6), prompt_of(6)[::-1]]
    assert [output.prompt_token_ids for output in llm.generate(form(rows), greedy(1))] == rows


def test_an_output_is_a_plain_record(llm):
    ids = prompt_of(9)
    (output,) = llm.generate(ids, greedy(2))
    for twin in (pickle.loads(pickle.dumps(output)), copy.deepcopy(output)):
        assert twin == output
    assert dataclasses.asdict(output)["prompt_token_ids"] == ids
    assert dataclasses.replace(output, prompt_token_ids=[1]).prompt_token_ids == [1]
    assert output.prompt_token_ids is output.prompt_token_ids
    assert f"prompt_token_ids={ids}" in repr(output)


def test_unread_ids_take_no_python_memory(llm):
    def held_bytes(length):
        prompts = [prompt_of(length)] * 20
        tracemalloc.start()
        try:
            outputs = llm.generate(prompts, greedy(1))
            assert len(outputs) == len(prompts)
            return tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()

    held_bytes(8)
    pointers = 20 * 200 * 8
    assert held_bytes(208) - held_bytes(8) < pointers / 2


def test_the_collector_stays_off_until_the_last_holder_leaves():
    first, second = collector_off(), collector_off()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert not gc.isenabled()
    second.__exit__(None, None, None)
    assert gc.isenabled()


def test_a_refused_call_leaves_the_collector_as_it_was(llm):
    with pytest.raises(ValueError, match="empty"):
        llm.generate([[]])
    assert gc.isenabled()
    gc.disable()
    try:
        llm.generate(prompt_of(3), greedy(1))
        assert not gc.isenabled()
    finally:
        gc.enable()
