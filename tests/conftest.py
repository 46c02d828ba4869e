import functools
import gc
import os
import signal

import pytest

import twinllm
from gpu_memory import MODE
from twinllm.bindings import _probes

OBJECTS_AT_START = pytest.StashKey()

# They are about both bindings at once, so the Makefile runs them by name.
collect_ignore = ["bindings/test_both_builds.py", "test_readme_install.py"]


def pytest_configure():
    # A shell starts its background jobs with SIGINT ignored, and their children inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if MODE.is_on:
        # torch keeps a workspace, by default of 32 MiB, for each thread and stream that tests use.
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":1024:2")
    expected = os.environ.get("TWINLLM_EXPECTED_BINDING", twinllm.binding_type)
    if twinllm.binding_type != expected:
        raise pytest.UsageError(
            f"this run is meant for {expected}, but {twinllm.__file__} loaded "
            f"{twinllm.binding_type}"
        )


def pytest_report_header():
    return f"twinllm: {twinllm.build_info()}"


def pytest_terminal_summary():
    MODE.announce()


def pytest_collection_finish(session):
    session.stash[OBJECTS_AT_START] = _probes.count_instances()


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish(session, exitstatus):
    """Fails the run if bound objects outlive the tests. A failure's traceback would hold some."""
    if exitstatus != pytest.ExitCode.OK or OBJECTS_AT_START not in session.stash:
        return
    while gc.collect():
        pass
    before = session.stash[OBJECTS_AT_START]
    for name, count in _probes.count_instances().items():
        if count > before[name]:
            print(f"\nLEAK: {count - before[name]} of {name} outlived the tests")
            session.exitstatus = pytest.ExitCode.TESTS_FAILED


@functools.cache
def has_gpu():
    if twinllm.build_info()["cuda_version"] is None:
        return False
    import torch

    return torch.cuda.is_available()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs a GPU")


def pytest_runtest_teardown(item):
    """What torch keeps for itself is lost to the core and to the processes that tests start."""
    if MODE.is_on and item.get_closest_marker("gpu") and has_gpu():
        import torch

        torch.cuda.empty_cache()


def pytest_generate_tests(metafunc):
    """Runs a test that takes `device` on the CPU, and on the GPU where there is one."""
    if "device" in metafunc.fixturenames:
        gpus = [pytest.param("cuda", marks=pytest.mark.gpu)] if has_gpu() else []
        metafunc.parametrize("device", ["cpu", *gpus], indirect=True, scope="session")


@pytest.fixture(scope="session")
def device(request):
    return request.param
