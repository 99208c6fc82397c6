"""Refusing PyTorch's pickled weights, which can run code when they are read, with the command that converts them."""

import shlex
from collections.abc import Iterable
from pathlib import Path

from lmjax.common.errors import UserError
from lmjax.interop.hf import hub_files

_CONVERTER = (
    "import pathlib, sys, torch, safetensors.torch as st; "
    "[st.save_file({k: v.contiguous().clone() for k, v in torch.load(p, 'cpu', weights_only=True).items()}, "
    "p.with_name(p.stem.removeprefix('pytorch_') + '.safetensors'), {'format': 'pt'}) "
    "for d in sys.argv[1:] for p in pathlib.Path(d).glob('*.bin') if p.name.startswith(('pytorch_model', 'adapter_'))]"
)
"""Writes safetensors beside the pickles in each folder. It copies the tensors, since tied ones share their memory."""


def conversion_command(folders: Iterable[Path]) -> str:
    """Returns one line for a shell that converts the folders' pickled weights. It needs PyTorch."""
    return f'python -c "{_CONVERTER}" {shlex.join(map(str, folders))}'


def pickled_folders(folder: Path) -> list[Path]:
    """Lists the folders of a model, or of its sentence-transformers modules, that have only pickled weights."""
    return [
        folder / subfolder
        for subfolder in hub_files.weight_folders(folder)
        if hub_files.holds_any(folder / subfolder, hub_files.PICKLED_WEIGHTS)
        and not hub_files.holds_any(folder / subfolder, hub_files.WEIGHTS)
    ]


def refuse_pickled_weights(folder: Path) -> None:
    """Raises a `UserError` if any of a model's weights are only there as a pickle."""
    if pickled := pickled_folders(folder):
        raise UserError(
            f"{pickled[0]} has no model.safetensors. Pickled weights are not read, since they can run code."
            f" Where PyTorch is installed, this converts them: {conversion_command(pickled)}"
        )
