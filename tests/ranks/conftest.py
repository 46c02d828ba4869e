import pytest
from rank_testing import SMALL, UNEVEN

from tiny_models import greedy, tokens_of, write_model
from twinllm import LLM


@pytest.fixture(scope="session")
def uneven_model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("uneven"), spec=UNEVEN)


@pytest.fixture(scope="session")
def hello_tokens(uneven_model):
    """What one CPU rank says to "hello"."""
    with LLM(uneven_model, device="cpu", **SMALL) as llm:
        return tokens_of(llm.generate("hello", greedy()))
