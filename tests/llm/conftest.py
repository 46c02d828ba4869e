import time

import pytest

from tiny_models import greedy, write_model
from twinllm import LLM

# Few and small buckets keep a GPU's graph capture short.
SMALL = {"block_size": 4, "num_kv_blocks": 512, "max_num_seqs": 8, "max_num_batched_tokens": 32}


def assert_idle_and_working(llm):
    deadline = time.monotonic() + 30
    while llm.num_unfinished_requests or llm.get_current_stats().kv_cache_stats.used_num_blocks:
        assert time.monotonic() < deadline, "a request or its blocks were never released"
        time.sleep(0.002)
    assert llm.generate([5], greedy(1))[0].finished


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def make_llm(model_folder, device):
    """Makes engines that must hold no block and still work when the test ends."""
    engines = []

    def make(folder=model_folder, **options):
        engines.append(LLM(folder, device=device, **SMALL | options))
        return engines[-1]

    yield make
    for llm in engines:
        with llm:
            assert_idle_and_working(llm)


@pytest.fixture
def llm(make_llm):
    return make_llm()


@pytest.fixture(scope="session")
def reference(model_folder, device):
    """Runs one request alone, eagerly, without reuse, in an ample pool."""
    options = {"enable_prefix_caching": False, "enforce_eager": True, "num_kv_blocks": 64}
    with LLM(model_folder, device=device, **options) as llm:
        yield lambda prompt, params: llm.generate([prompt], params)[0]
