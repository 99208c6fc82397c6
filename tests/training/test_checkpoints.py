import shutil

import pytest

from lmjax import RunError
from lmjax.inference.saved_weights import read_weights
from lmjax.training.loop import fit
from tests.support import assert_same_bits, records
from tests.training.test_loop import Regression, config


def test_a_failed_background_save_is_reported_and_the_last_checkpoint_still_loads(tmp_path, monkeypatch):
    from orbax.checkpoint._src.path import atomicity

    finalize = atomicity.AtomicRenameTemporaryPath.finalize

    async def full_disk(self, *arguments, **options):
        if self.get_final().name == "8":
            raise OSError(28, "No space left on device")
        await finalize(self, *arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(RunError, match="No space left"):
        patch.setattr(atomicity.AtomicRenameTemporaryPath, "finalize", full_disk)
        fit(Regression(), config(steps=8, checkpoint_every=4), tmp_path)
    assert fit(Regression(), config(steps=8), tmp_path).result["resumed_from"] == 4
    assert list(records(tmp_path, "train_loss")) == [1, 4, 5, 8]


def flip_a_weight(step):
    """In a sound file, as bad memory would: only the checksum can tell."""
    import orbax.checkpoint as ocp

    params = read_weights(step / "params")
    shutil.rmtree(step / "params")
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(step / "params", params | {"w": params["w"] * 2})


@pytest.mark.parametrize(
    "damage",
    [
        flip_a_weight,
        lambda step: [path.write_bytes(b"") for path in step.glob("optimizer/**/d/*")],
        lambda step: (step / "progress" / "metadata").write_text('{"step": 1'),
        lambda step: shutil.rmtree(step / "params"),
    ],
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(tmp_path, caplog, damage):
    settings = config(steps=8, checkpoint_every=4)
    whole = fit(Regression(), settings, tmp_path)
    damage(tmp_path / "checkpoints" / "8")
    resumed = fit(Regression(), settings, tmp_path)
    assert resumed.result["resumed_from"] == 4 and "step 8 is damaged" in caplog.text
    assert_same_bits(resumed.params, whole.params)
    assert len(list(tmp_path.glob("damaged/8-*"))) == 1

    for step in "48":
        damage(tmp_path / "checkpoints" / step)
    with pytest.raises(RunError, match=r"No checkpoint in .* can be read"):
        fit(Regression(), settings, tmp_path)
    assert (tmp_path / "checkpoints" / "4").is_dir() and (tmp_path / "checkpoints" / "8").is_dir()
