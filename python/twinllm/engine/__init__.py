"""Everything between `LLM` and the executor: start-up, the step loop, text and streams."""
