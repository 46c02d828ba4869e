import functools
import os

import pytest

import twinllm


def pytest_configure():
    expected = os.environ.get("TWINLLM_EXPECTED_BINDING", twinllm.binding_type)
    if twinllm.binding_type != expected:
        raise pytest.UsageError(
            f"this run is meant for {expected}, but {twinllm.__file__} loaded "
            f"{twinllm.binding_type}"
        )


def pytest_report_header():
    return f"twinllm: {twinllm.build_info()}"


@functools.cache
def has_gpu():
    if twinllm.build_info()["cuda_version"] is None:
        return False
    import torch

    return torch.cuda.is_available()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs a GPU")


def pytest_generate_tests(metafunc):
    """Runs a test that takes `device` on the CPU, and on the GPU where there is one."""
    if "device" in metafunc.fixturenames:
        gpus = [pytest.param("cuda", marks=pytest.mark.gpu)] if has_gpu() else []
        metafunc.parametrize("device", ["cpu", *gpus], indirect=True, scope="session")


@pytest.fixture(scope="session")
def device(request):
    return request.param
