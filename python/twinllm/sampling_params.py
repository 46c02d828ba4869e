"""`SamplingParams`, at vLLM's path."""

from twinllm.engine.sampling_params import SamplingParams

__all__ = ["SamplingParams"]
