"""Finding the Hugging Face hub's own conversion of a repository's pickled weights to safetensors.

The hub's bot offers a conversion as a pull request, which stays open until the repository's owner merges it. Anyone
can open a pull request, so only the bot's count. lmjax never asks for a conversion.
"""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from lmjax.common.errors import UserError
from lmjax.interop.hf.hub_files import HubName
from lmjax.interop.hf.pickled_weights import conversion_command

_BOT = "SFconvertbot"
_TITLE = "Adding `safetensors` variant of this model"


class Conversion(NamedTuple):
    """A pull request that adds safetensors to a commit."""

    pull_request: str
    """Its name as a revision, such as refs/pr/1."""
    commit: str
    files: list[str]
    """All the files of its commit."""


def find_conversion(model: HubName, commit: str, files: Sequence[str], folders: Sequence[str]) -> Conversion:
    """Returns a conversion of that very commit in which none of the model's `folders` needs a pickle.

    If there is none, the error gives the command that converts a copy. `files` are the commit's.
    """
    from huggingface_hub.errors import HfHubHTTPError

    reason = "the hub has no conversion of this revision to safetensors"
    try:
        for conversion in _conversions_of(model.repo, commit):
            if not model.pickled_folders(conversion.files, folders):
                return conversion
    except HfHubHTTPError as error:  # A mirror may serve files alone.
        reason = f"the hub did not list its conversions to safetensors (status {error.response.status_code})"

    copy = Path(f"{model.repo.rpartition('/')[2]}-converted")
    download = shlex.join(["hf", "download", model.repo, "--revision", commit, "--local-dir", str(copy)])
    convert = conversion_command(copy / folder for folder in model.pickled_folders(files, folders))
    raise UserError(
        f"it has pickled weights, which are not read since they can run code, and {reason}."
        f" Where PyTorch is installed, this makes the folder {copy / model.subfolder}, to give instead:"
        f" {download} && {convert}"
    )


def _conversions_of(repo: str, commit: str) -> Iterator[Conversion]:
    """Yields the bot's open pull requests that consist of one commit on top of the given one."""
    from huggingface_hub import HfApi

    api = HfApi()
    discussions = api.get_repo_discussions(repo, author=_BOT, discussion_type="pull_request", discussion_status="open")
    for discussion in discussions:
        # A mirror may ignore the filters above.
        is_conversion = discussion.author == _BOT and discussion.title == _TITLE and discussion.status == "open"
        pull_request = discussion.git_reference
        if not (is_conversion and pull_request):
            continue
        newest, *earlier = api.list_repo_commits(repo, revision=pull_request)
        if earlier and earlier[0].commit_id == commit:
            yield Conversion(pull_request, newest.commit_id, api.list_repo_files(repo, revision=pull_request))
