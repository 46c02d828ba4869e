"""Low-VRAM mode for the test run. A test that needs much memory takes its sizes through `MODE`."""

from twinllm.low_vram import LowVramMode

MODE = LowVramMode()
