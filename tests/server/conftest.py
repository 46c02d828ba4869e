import pytest
from serving import SMALL, serving, wait_until

from tiny_models import write_model
from twinllm import LLM


@pytest.fixture(scope="session")
def served_folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("served"))


@pytest.fixture(scope="session")
def served_llm(served_folder, device):
    with LLM(served_folder, device=device, **SMALL) as llm:
        yield llm


@pytest.fixture(scope="session")
def shared_server(served_llm):
    with serving(served_llm) as server:
        yield server


@pytest.fixture
def llm(served_llm):
    """It must hold no request and no block when the test ends."""
    yield served_llm
    wait_until(lambda: not served_llm.num_unfinished_requests)
    wait_until(lambda: not served_llm.get_current_stats().kv_cache_stats.used_num_blocks)


@pytest.fixture
def server(shared_server, llm):
    return shared_server


@pytest.fixture
def client(server):
    with server.client() as client:
        yield client
