"""`twinllm info`."""

import json

import twinllm
from twinllm.cli.flags import JsonFlag


def info(as_json: JsonFlag = False) -> None:
    """Show how the compiled module was built."""
    build = twinllm.build_info()
    if as_json:
        print(json.dumps(build))
        return
    cuda = "none: this is a CPU-only build"
    if build["cuda_version"] is not None:
        cards = ", ".join(f"sm_{name}" for name in build["cuda_architectures"])
        cuda = f"{build['cuda_version']} for {cards}"
    print(f"twinllm   {build['version']}")
    print(f"binding   {build['binding_type']} {build['binding_version']}")
    print(f"compiler  {build['compiler']}")
    print(f"CUDA      {cuda}")
