"""Fine-tuning batches: a fixed number of examples, packed into one static shape."""

from collections.abc import Sequence

import numpy as np

from lmjax.data.batching.packing import Packed, Shape, one_per_row, pack, round_up
from lmjax.tokenizers.tokenizer import Framed

_SAMPLE = 64  # batches on which row lengths are compared

ROW_MULTIPLES = {"gpu": 64, "tpu": 128}
"""By platform, the number of tokens whose multiples are the row lengths that suit its fused attention kernel."""


class Epochs:
    """Deals each epoch's examples so that every batch gets a like share of long and short ones.

    Batches then hold nearly the same number of tokens, and one shape fits them all with little padding.
    """

    def __init__(
        self, texts: Sequence[Framed], batch_size: int, seed: int, width: int, piece: int = 0, row_multiple: int = 8
    ) -> None:
        """`width` is the encoder's, which sets how much a longer row's attention costs.

        With `piece`, the texts are documents that the encoder reads in pieces of that length, and each gets a row.
        Otherwise a row's length is a multiple of `row_multiple`. It may exceed the encoder's maximum length, since
        positions start again in each text.
        """
        self.texts, self.batch_size, self.seed, self.piece = texts, batch_size, seed, piece
        self.lengths = np.array([len(text.ids) for text in texts])
        self._dealt: tuple[int, list[np.ndarray]] = (0, self._deal(0))
        self.shape = None if piece else self._choose_shape(self._dealt[1], width, row_multiple)

    def __len__(self) -> int:
        """Steps in an epoch."""
        return -(-len(self.texts) // self.batch_size)

    def batch(self, step: int) -> Packed:
        epoch, index = divmod(step, len(self))
        if self._dealt[0] != epoch:
            self._dealt = (epoch, self._deal(epoch))
        chosen = self._dealt[1][index]
        if self.shape is None:
            return one_per_row(self.texts, chosen.tolist(), self.batch_size, self.piece)
        rows = [chosen[row].tolist() for row in pack(self.lengths[chosen], self.shape.length, self.shape.slots)]
        return Packed(self.texts, rows, self.shape._replace(rows=max(self.shape.rows, len(rows))))

    def reserve_rows(self, steps: int | None) -> None:
        """Gives every batch as many rows as any of the first `steps` needs, so that one compiled step serves them all.

        The shape otherwise fits the first epoch, and a later batch may need a row more. A run of unknown length gets
        one spare row.
        """
        if self.shape is None:
            return
        rows, length, slots = self.shape
        if steps is None:
            rows = min(rows + 1, self.batch_size)
        else:
            for epoch in range(1, -(-steps // len(self))):
                rows = max(rows, self._most_rows(self._deal(epoch), length, slots))
        self.shape = Shape(rows, length, slots)

    def _most_rows(self, batches: list[np.ndarray], length: int, slots: int) -> int:
        return max(len(pack(self.lengths[batch], length, slots)) for batch in batches)

    def _deal(self, epoch: int) -> list[np.ndarray]:
        random = np.random.default_rng([self.seed, epoch])
        full, rest = np.split(
            random.permutation(len(self.texts)), [len(self.texts) // self.batch_size * self.batch_size]
        )
        strata = full[np.argsort(self.lengths[full], kind="stable")].reshape(self.batch_size, -1)
        return [*random.permuted(strata, axis=1).T, rest][: len(self)]

    def _choose_shape(self, batches: list[np.ndarray], width: int, row_multiple: int) -> Shape:
        def fit(length: int, batches: list[np.ndarray]) -> Shape:
            slots = min(2 * length // int(self.lengths.mean()) + 2, self.batch_size)
            return Shape(self._most_rows(batches, length, slots), length, slots)

        shortest = round_up(int(self.lengths.max()), row_multiple)
        fullest = sorted(batches, key=lambda batch: self.lengths[batch].sum())[-_SAMPLE:]
        shapes = [fit(length, fullest) for length in range(shortest, max(2 * shortest, 128) + 1, row_multiple)]
        return fit(min(shapes, key=lambda s: s.rows * s.length * (3 * width + s.length)).length, batches)
