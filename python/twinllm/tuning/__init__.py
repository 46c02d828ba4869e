"""`twinllm tune MODEL`. A worker process owns the device, and the rest imports no torch."""
