"""Where a model's files are, and which version of them: settled without loading any."""

from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path

from rlvr.stages.artifacts.fingerprint import digest
from rlvr.stages.errors import UserError, first_line

MODEL_FILES = ["*.json", "*.safetensors", "*.jinja", "*.model", "*.tiktoken", "*.txt"]


def local_folder(name: str, root: Path) -> Path | None:
    """The folder that `name` means, or None for a hub name."""
    folder = root / Path(name).expanduser()
    if not folder.exists() and not name.startswith(("/", ".", "~")) and name.count("/") <= 1:
        return None
    if not (folder / "config.json").is_file():
        raise UserError(f"model.name: {folder} is not a model's folder: it has no config.json.")
    if not any(folder.glob("*.safetensors")):
        raise UserError(f"model.name: {folder} has no weights in *.safetensors files.")
    return folder


def folder_digest(folder: Path, file_digest: Callable[[Path], str]) -> str:
    files = [file for file in folder.iterdir() if any(fnmatch(file.name, p) for p in MODEL_FILES)]
    return digest({file.name: file_digest(file) for file in files})


def hub_revision(name: str, revision: str | None) -> str:
    """The commit that a branch or tag of a hub model points to; offline, the cached one."""
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, "config.json", revision=revision)).parent.name
    except Exception as error:
        raise _unavailable(name, error) from error


def download(name: str, commit: str) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]

    disable_progress_bars()
    try:
        folder = snapshot_download(
            name, revision=commit, allow_patterns=MODEL_FILES, ignore_patterns=["*/*"]
        )
    except Exception as error:
        raise _unavailable(name, error) from error
    return Path(folder)


def _unavailable(name: str, error: Exception) -> UserError:
    from huggingface_hub import is_offline_mode

    if is_offline_mode():
        return UserError(
            f"model.name: {name} is no folder here, and with HF_HUB_OFFLINE set it is not in the "
            "hub's cache (HF_HOME) either. `rlvr run prepare` fetches it, where there is internet."
        )
    cause = first_line(error)
    return UserError(
        f"model.name: {name} is no folder here, and the hub did not give it ({cause}). Check the "
        "name and model.revision; a private or gated model needs `hf auth login`."
    )
