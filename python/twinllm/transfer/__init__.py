"""Moves KV blocks from an engine that prefills to one that decodes."""
