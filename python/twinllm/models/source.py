"""A model's files, in a folder or on the Hugging Face hub."""

import json
import os
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from twinllm.models.overrides import overridden

# Held to import transformers or load with it. Its lazy imports break when two threads race.
TRANSFORMERS_LOCK = threading.Lock()


class ModelSource:
    """Finds a model's files. From the hub it downloads only those that are asked for."""

    def __init__(
        self,
        model: str | os.PathLike[str],
        revision: str | None = None,
        *,
        overrides: Mapping[str, Any] | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        token: str | bool | None = None,
    ) -> None:
        """`overrides` replace keys of the config. `cache_dir` and `token` are the hub client's."""
        self.hub_options: dict[str, Any] = {"cache_dir": cache_dir, "token": token}
        self.is_overridden = bool(overrides)
        self.name = os.fspath(model)
        self.revision = revision
        self._is_local = Path(self.name).expanduser().is_dir()
        if self._is_local and revision is not None:
            raise ValueError(f"revision {revision!r} needs a hub id, but {self.name} is a folder")
        self.folder = Path(self.name).expanduser() if self._is_local else self._first_download()
        self.location = str(self.folder) if self._is_local else self.name
        self.config = overridden(self.read_json("config.json"), overrides or {})

    def fetch(self, names: Sequence[str]) -> None:
        """Makes those of the named files that the model has present in `folder`."""
        if not self._is_local:
            self._download(names)

    def read_json(self, name: str) -> dict[str, Any]:
        """The object in a JSON file of `folder`; empty when there is no such file."""
        path = self.folder / name
        if not path.is_file():
            return {}
        try:
            content = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path} is not valid JSON: {error}") from None
        if not isinstance(content, dict):
            raise ValueError(f"{path} must hold a JSON object, not a {type(content).__name__}")
        return content

    def _first_download(self) -> Path:
        try:
            folder = self._download(["config.json", "generation_config.json"])
        except (OSError, ValueError) as error:
            raise FileNotFoundError(
                f"{self.name!r} is not a folder, and the hub gave no model of that name: {error}"
            ) from error
        # A snapshot's folder is named after its commit, which keeps later files in step with these.
        self.revision = folder.name
        return folder

    def _download(self, names: Sequence[str]) -> Path:
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils.tqdm import tqdm

        class LateBar(tqdm):
            """Shows nothing for files that are cached already."""

            def __init__(self, *args: Any, **settings: Any) -> None:
                quiet = {"delay": 1, "leave": False, "disable": settings.get("disable") or None}
                super().__init__(*args, **settings | quiet)  # type: ignore[no-untyped-call]

        return Path(
            snapshot_download(
                self.name,
                revision=self.revision,
                allow_patterns=list(names),
                tqdm_class=LateBar,
                **self.hub_options,
            )
        )
