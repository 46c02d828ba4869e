"""An HTTP server with OpenAI's protocol, on top of `LLM`."""
