"""What a tagger's labels mean: whether they mark entities, which may follow which, and how files spell them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from jaxtyping import Bool, Int

from lmjax.data.formats.tagging.tag_spelling import TagSet, TagSpelling
from lmjax.metrics import entities
from lmjax.metrics.entities import Entity, Scheme
from lmjax.tasks.base.labels import unknown_label_error
from lmjax.tasks.tagging.passages import Passage, to_word_entities
from lmjax.tokenizers.words import Words


@dataclass(frozen=True)
class TagVocabulary:
    """Converts between the tags in a file, entities, and the indices of a head's outputs.

    A tag that marks an entity has a role, such as B for its beginning, and the entity's type, as in "B-PER".
    """

    labels: tuple[str, ...]
    """The label of each of the head's outputs."""
    scheme: Scheme
    constrained: bool
    """Whether the labels are known to follow the `scheme`. Those of a head imported from transformers are not."""
    training_spelling: TagSpelling
    """How the training file spelled its tags."""
    expects_entities: bool
    """Whether the user has asked for entities, so that tags without roles mark them too."""

    @cached_property
    def marks_entities(self) -> bool:
        """Whether the labels mark entities. Otherwise each word has a label of its own, such as a part of speech."""
        if self._tag_set.with_role and self._tag_set.has_only_roles:
            return True
        if self.expects_entities:
            return self._tag_set.has_outside
        return not self.constrained and "O" in self.labels  # transformers' pipeline has the same rule.

    @cached_property
    def standard_labels(self) -> tuple[str, ...]:
        """The labels as "O", "B-PER" and so on, however an imported head spells them."""
        if not self.marks_entities:
            return self.labels
        return tuple(self._tag_set.standard[label] for label in self.labels)

    @cached_property
    def may_follow(self) -> Bool[np.ndarray, "label+1 label+1"]:
        """Whether the column's label may follow the row's. The last index stands for a sentence's start and end."""
        if self.marks_entities and self.constrained:
            return entities.allowed_transitions(self.standard_labels, self.scheme)
        size = len(self.labels) + 1
        return np.ones((size, size), bool)

    def true_entities(self, passage: Passage) -> list[Entity]:
        """Returns a passage's true entities in characters. If the labels mark none, each word is an entity."""
        if self.marks_entities:
            return passage.character_entities()
        return passage.tagged_words()

    def to_entities(self, label_ids: Sequence[int]) -> list[Entity]:
        """Returns the entities that one sentence's predicted labels mark, as ranges of those labels."""
        if self.marks_entities:
            return entities.to_entities(self.standard_labels[label_id] for label_id in label_ids)
        return [(index, index + 1, self.labels[label_id]) for index, label_id in enumerate(label_ids)]

    def true_label_ids(self, passage: Passage, words: Words) -> Int[np.ndarray, " word"]:
        """Returns the index of each word's true label. For a raw text, `words` is the model's own split of it."""
        tags = list(passage.tags or ())
        if passage.is_raw:
            word_entities = to_word_entities(words, passage.character_entities())
            tags = entities.to_tags(word_entities, len(words.spans), self.scheme)
        elif self.marks_entities and passage.tag_set:
            for start, end in pairwise(passage.borders):
                tags[start:end] = entities.to_tags(passage.tag_set.entities(tags[start:end]), end - start, self.scheme)
        id_by_tag = {tag: self._label_id(tag, passage.where) for tag in dict.fromkeys(tags)}
        return np.array([id_by_tag[tag] for tag in tags], np.int32)

    def output_spelling(self, passage: Passage) -> TagSpelling | None:
        """Returns how to spell a passage's predicted tags: as its file does if that fits, or else as the model does."""
        if not self.marks_entities:
            return None
        model_spelling = self._tag_set.spelling or self.training_spelling
        file_tags = passage.tag_set
        if not (file_tags and file_tags.spelling):
            return model_spelling
        # The last column of a file that is given to `predict` may hold other things, such as parts of speech.
        if not file_tags.has_only_roles and file_tags.types.isdisjoint(self._tag_set.types):
            return model_spelling
        if model_spelling.has_types and not file_tags.spelling.has_types:
            return model_spelling
        return file_tags.spelling

    @cached_property
    def _tag_set(self) -> TagSet:
        # Training stores entities' tags in the standard spelling, so only imported or renamed labels need recognising.
        was_renamed = self.training_spelling != TagSpelling() and not entities.is_chunked(self.labels)
        if self.constrained and not was_renamed:
            return TagSet.standard_only(self.labels)
        return TagSet.of(self.labels)

    def _label_id(self, tag: str, where: str) -> int:
        choices = [tag]
        if self.marks_entities and not self.constrained:  # An imported head may lack some roles of a type.
            choices += [f"{role}{tag[1:]}" for role in "IEBS"]
        for choice in choices:
            if choice in self.standard_labels:
                return self.standard_labels.index(choice)
        raise unknown_label_error(where, tag, self.labels)
