"""The files of a pretrained model, from the Hugging Face Hub or from a folder."""

from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors
from tqdm import tqdm

from input_pipeline.errors import InputError, require
from input_pipeline.storage import paths


class Unreachable(InputError):
    """The Hub did not answer, and its cache on this machine lacks the model."""


class _Progress(tqdm):
    """A progress bar that shows only when a download takes a while."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"delay": 3, "leave": False, "disable": None})


def fetch(name: str, revision: str, *patterns: str) -> tuple[Path, str]:
    """A folder that holds the model's files of these patterns, and their commit on the Hub."""
    folder = paths.expanded(name)
    if folder.is_dir():
        return folder, revision
    require(not name.startswith((".", "/", "~")), f"{name}: no such folder")
    try:
        snapshot = huggingface_hub.snapshot_download(
            name, revision=revision or None, allow_patterns=list(patterns), tqdm_class=_Progress
        )
    except errors.RevisionNotFoundError:
        raise InputError(f"{name} has no revision {revision!r}") from None
    except (errors.HFValidationError, errors.RepositoryNotFoundError):
        raise InputError(
            f"{name!r} is neither a folder nor a model that you can read on the Hugging Face Hub"
        ) from None
    except Exception as error:  # the Hub's client also lets through those of its HTTP library
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise Unreachable(
            f"cannot download {name} from the Hugging Face Hub ({cause}); check the name and the "
            "network, or give a folder with --config.model.pretrained"
        ) from error
    return Path(snapshot), Path(snapshot).name
