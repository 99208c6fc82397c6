"""Makes fine-tuning batches: each has a fixed number of examples, packed into rows of one static shape.

A row is one fixed-length sequence of a batch, and may hold several texts. A batch is a pure function of the seed and
the step, so a resumed run sees the same batches.
"""

from collections.abc import Sequence

import numpy as np

from lmjax.data.batching.packing import BatchShape, PackedBatch, one_per_row, pack, round_up
from lmjax.data.batching.row_groups import Example, pack_examples
from lmjax.data.batching.steady_shapes import even_out, steady_shapes
from lmjax.tokenizers.encoding import TokenSequence

_BATCHES_COMPARED = 64

ROW_MULTIPLES = {"gpu": 64, "tpu": 128}
"""For each platform, its fused attention kernel takes rows whose length is a multiple of this."""


class EpochBatcher:
    """Shuffles the examples anew in each epoch, so that every batch gets a similar share of long and short ones.

    Batches then hold nearly the same number of tokens, and one shape fits them all with little padding.
    """

    def __init__(
        self,
        texts: Sequence[TokenSequence],
        batch_size: int,
        seed: int,
        width: int,
        piece: int = 0,
        row_multiple: int = 8,
        examples: Sequence[Example] | None = None,
        row_groups: bool = True,
        versions: int = 1,
    ) -> None:
        """Chooses the batches' shape.

        Args:
            texts: The tokenized texts, with their special tokens.
            batch_size: The number of examples in a batch.
            seed: Decides the order of the examples.
            width: The encoder's hidden size, which sets how much a longer row's attention costs.
            piece: If not 0, each text is a document with a row of its own, which is read in pieces of this length.
            row_multiple: A row's length is a multiple of this. It may exceed the encoder's maximum length, since
                positions start again in each text.
            examples: The indices of each example's texts, if a loss must see several texts together. By default each
                text is an example.
            row_groups: Whether each example's texts are packed into `rows_per_group` adjacent rows. Otherwise they
                may lie in any rows of their batch, and a text that several of its examples share is packed once.
            versions: The examples are this many versions of one data set, end to end, such as with other negatives
                in each. Each epoch takes the next version.
        """
        if piece and examples:
            raise ValueError("Documents that are read in pieces cannot be packed into row groups.")
        self.texts = texts
        self.batch_size = batch_size
        self.seed = seed
        self.piece = piece
        self.examples = examples
        self._versions = versions
        self._row_multiple = row_multiple
        self._is_steady = False
        self._examples_per_epoch = len(examples or texts) // versions
        self._text_lengths = np.array([len(text.ids) for text in texts])
        self._example_lengths = self._text_lengths
        self._has_row_groups = bool(examples) and row_groups
        self._max_texts = batch_size
        self.rows_per_group = 1
        if examples:
            self._example_lengths = np.array([self._text_lengths[list(example)].sum() for example in examples])
            self._max_texts *= max(map(len, examples))
        if examples and row_groups:
            self.rows_per_group = max(map(len, examples))

        first_epoch = self._shuffle(epoch=0)
        self._cached_epoch = (0, first_epoch)
        self.shape: BatchShape | None = None
        if not piece:
            self.shape = self._choose_shape(first_epoch, width, row_multiple)

    def __len__(self) -> int:
        """Counts the steps of one epoch."""
        return -(-self._examples_per_epoch // self.batch_size)

    def example_numbers(self, step: int) -> np.ndarray:
        """Returns the numbers of the examples in a step's batch."""
        epoch, index = divmod(step, len(self))
        if self._cached_epoch[0] != epoch:
            self._cached_epoch = (epoch, self._shuffle(epoch))
        return self._cached_epoch[1][index]

    def batch(self, step: int) -> PackedBatch:
        """Returns a step's texts, packed into rows."""
        numbers = self.example_numbers(step)
        if self.shape is None:
            return one_per_row(self.texts, numbers.tolist(), self.batch_size, self.piece)
        rows = self._pack(numbers, self.shape.length, self.shape.slots)
        return PackedBatch(self.texts, rows, self.shape._replace(rows=max(self.shape.rows, len(rows))))

    def use_steady_shape(self, shape: BatchShape | None = None) -> None:
        """Evens out the batches, and gives them a shape that similar data mostly gets too, to share one compiled step.

        A fold that is given the `shape` of the whole data is sure to share it. Each example must be one short text.
        """
        if self.piece or self.examples:
            raise ValueError("Only batches of single texts can have a steady shape.")
        self._is_steady = True
        first_epoch = self._shuffle(epoch=0)
        self._cached_epoch = (0, first_epoch)

        def fits(shape: BatchShape) -> bool:
            return self._rows_needed(first_epoch, shape.length, shape.slots) <= shape.rows

        if shape is None or shape.length < self._text_lengths.max():
            shape = next(filter(fits, steady_shapes(self._text_lengths, self.batch_size, self._row_multiple)))
        self.shape = shape

    def reserve_rows(self, steps: int | None) -> None:
        """Gives every batch as many rows as any of the first `steps` needs, so that one compiled step serves them all.

        The shape otherwise fits the first epoch, and a later batch may need a row more. A run of unknown length gets
        one spare row, or one spare group of rows.
        """
        if self.shape is None:
            return
        num_rows, row_length, slots = self.shape
        if steps is None:
            num_rows = min(num_rows + self.rows_per_group, self._max_texts)
        else:
            num_epochs = -(-steps // len(self))
            for epoch in range(1, num_epochs):
                num_rows = max(num_rows, self._rows_needed(self._shuffle(epoch), row_length, slots))
        self.shape = BatchShape(num_rows, row_length, slots)

    def _shuffle(self, epoch: int) -> list[np.ndarray]:
        """Returns the examples of each of an epoch's batches. The full batches are stratified by length."""
        random = np.random.default_rng([self.seed, epoch])
        first_example = epoch % self._versions * self._examples_per_epoch
        order = first_example + random.permutation(self._examples_per_epoch)
        num_in_full_batches = len(order) // self.batch_size * self.batch_size
        in_full_batches, remainder = np.split(order, [num_in_full_batches])
        by_length = in_full_batches[np.argsort(self._example_lengths[in_full_batches], kind="stable")]
        strata = by_length.reshape(self.batch_size, -1)
        batches = list(random.permuted(strata, axis=1).T)
        if len(remainder):
            batches.append(remainder)
        if self._is_steady:
            even_out(batches, self._text_lengths)
        return batches

    def _pack(self, numbers: np.ndarray, row_length: int, slots: int) -> list[list[int]]:
        """Returns the indices of the texts in each row, for a batch of the examples with these numbers."""
        indices = numbers.tolist()
        if self.examples:
            examples = [self.examples[number] for number in indices]
            if self._has_row_groups:
                return pack_examples(examples, self._text_lengths, row_length, slots, self.rows_per_group)
            indices = sorted(set().union(*examples))
        rows = pack(self._text_lengths[indices], row_length, slots)
        return [[indices[position] for position in row] for row in rows]

    def _rows_needed(self, batches: list[np.ndarray], row_length: int, slots: int) -> int:
        return max(len(self._pack(numbers, row_length, slots)) for numbers in batches)

    def _choose_shape(self, batches: list[np.ndarray], width: int, row_multiple: int) -> BatchShape:
        """Tries row lengths on the fullest batches. Longer rows need less padding, but their attention costs more."""

        def shape_for(row_length: int, batches: list[np.ndarray]) -> BatchShape:
            # A row has slots for about twice as many texts as fill it on average.
            slots = 2 * row_length // int(self._text_lengths.mean()) + 2
            if self.examples and not self._has_row_groups:  # Among long documents, short queries fill whole rows.
                slots = max(slots, row_length // int(np.percentile(self._text_lengths, 10)))
            slots = min(slots, self._max_texts)
            return BatchShape(self._rows_needed(batches, row_length, slots), row_length, slots)

        def cost(shape: BatchShape) -> int:
            # For each token, the dense layers' work grows with the width, and attention's with the row's length.
            return shape.rows * shape.length * (3 * width + shape.length)

        shortest = round_up(int(self._text_lengths.max()), row_multiple)
        row_lengths = range(shortest, max(2 * shortest, 128) + 1, row_multiple)
        fullest = sorted(batches, key=lambda numbers: self._example_lengths[numbers].sum())[-_BATCHES_COMPARED:]
        cheapest = min((shape_for(row_length, fullest) for row_length in row_lengths), key=cost)
        return shape_for(cheapest.length, batches)
