import zlib

import pytest
import torch


@pytest.fixture(autouse=True)
def seed_of_its_own(request):
    torch.manual_seed(zlib.crc32(request.node.name.encode()))
