"""Benchmarks of twinllm itself, which `twinllm bench` runs."""
