"""Runs one model on several processes: their start, their exchanges and their faults."""
