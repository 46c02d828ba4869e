"""Compares this build with the one in the folder that TWINLLM_OTHER_BUILD names."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from call_sequences import SEEDS, transcript
from examples import varied
from surface import ROUTINES, VALUES

import twinllm


def observe():
    return {
        "binding": twinllm.binding_type,
        "docs": {routine.label: routine.function.__doc__ for routine in ROUTINES},
        "pickles": {
            (cls.__name__, protocol): pickle.dumps(varied(cls), protocol)
            for cls in VALUES
            for protocol in range(pickle.HIGHEST_PROTOCOL + 1)
        },
        "transcripts": [transcript(seed) for seed in SEEDS],
    }


@pytest.fixture(scope="module")
def ours():
    return observe()


@pytest.fixture(scope="module")
def theirs():
    path = os.pathsep.join([os.environ["TWINLLM_OTHER_BUILD"], *sys.path])
    environment = {**os.environ, "PYTHONPATH": path}
    command = [sys.executable, Path(__file__)]
    run = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
    observed = pickle.loads(run.stdout)
    assert observed["binding"] != twinllm.binding_type
    return observed


def test_signatures_and_docs_are_the_same(ours, theirs):
    assert ours["docs"] == theirs["docs"]


def test_pickles_are_the_same_bytes(ours, theirs):
    assert ours["pickles"] == theirs["pickles"]


def test_their_pickles_load_here(theirs):
    for data in theirs["pickles"].values():
        value = pickle.loads(data)
        assert value == varied(type(value))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_calls_have_the_same_outcomes(ours, theirs, seed):
    assert ours["transcripts"][seed] == theirs["transcripts"][seed]


if __name__ == "__main__":
    sys.stdout.buffer.write(pickle.dumps(observe()))
