"""A tagger's examples and answers, and the conversions of their entities between words and characters.

An `Entity` is a tuple of a start, an end and a type. Its start and end count either characters or words.
"""

from collections.abc import Iterable, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

from lmjax.data.formats.tagging.tag_spelling import TagSet
from lmjax.data.formats.tagging.tagged_file import Sentence
from lmjax.metrics.entities import Entity
from lmjax.tasks.base.task import Answer, EmptyInput
from lmjax.tokenizers.words import Words


class Passage(NamedTuple):
    """One example of a tagger: a sentence, a raw text or, with `context`, several sentences of a document."""

    words: Words
    borders: tuple[int, ...]
    """The index of each sentence's first word, and then the number of words."""
    tags: tuple[str, ...] | None = None
    """Each word's true tag, as the file spells it."""
    where: str = ""
    """The passage's file and line, for messages."""
    tag_set: TagSet | None = None
    """What the file's tags mean. An unlabelled passage may have it too, for the spelling of its predictions."""
    is_raw: bool = False
    """Whether the file gives an unsplit text. The model splits it anew, since `words` would reveal the true spans."""
    row: int | None = None
    """The index of the passage's row in a file of spans, counting the rows that were left out."""
    document: Words | None = None
    """The words that the model reads around an unlabelled sentence, with the sentence's own among them."""
    first_word: int = 0
    """The index in `document` of the sentence's first word."""

    @classmethod
    def from_sentences(cls, sentences: Sequence[Sentence], tag_set: TagSet | None = None) -> "Passage":
        """Joins sentences that a file has split into words."""
        words = Words.join(list(chain.from_iterable(sentence.words for sentence in sentences)))
        borders = (0, *accumulate(len(sentence.words) for sentence in sentences))
        tags = tuple(chain.from_iterable(sentence.tags or () for sentence in sentences))
        return cls(words, borders, tags or None, sentences[0].where, tag_set)

    @property
    def sentence_count(self) -> int:
        return len(self.borders) - 1

    def word_entities(self) -> list[Entity]:
        """Returns the true entities, as ranges of words."""
        if not (self.tags and self.tag_set):
            return []
        entities = []
        for sentence_start, sentence_end in pairwise(self.borders):
            for start, end, entity_type in self.tag_set.entities(self.tags[sentence_start:sentence_end]):
                entities.append((sentence_start + start, sentence_start + end, entity_type))
        return entities

    def character_entities(self) -> list[Entity]:
        """Returns the true entities, as ranges of characters."""
        spans = self.words.spans
        return [(int(spans[start, 0]), int(spans[end - 1, 1]), label) for start, end, label in self.word_entities()]

    def tagged_words(self) -> list[Entity]:
        """Returns each word's characters with its true tag, for tags such as parts of speech that mark no entities."""
        spans = self.words.spans.tolist()
        return [(start, end, tag) for (start, end), tag in zip(spans, self.tags or (), strict=False)]


def raw_passage(text: str, where: str = "") -> Passage | EmptyInput:
    """Returns the unlabelled passage of a text, or an `EmptyInput` if the text has no words."""
    words = Words.split(text)
    if not len(words.spans):
        return EmptyInput(where)
    return Passage(words, (0, len(words.spans)), where=where, is_raw=True)


def to_word_entities(words: Words, entities: Iterable[Entity]) -> list[Entity]:
    """Converts entities from character offsets to word indices. A word that two of them share goes to the first."""
    word_entities = []
    first_free_word = 0
    for start, end, entity_type in sorted(entities):
        start_word, end_word = words.covering(start, end)
        start_word = max(start_word, first_free_word)
        if start_word < end_word:
            word_entities.append((start_word, end_word, entity_type))
            first_free_word = end_word
    return word_entities


def entity_edges(entities: Iterable[Entity]) -> list[int]:
    """Returns the start and the end of every entity, in one list."""
    edges = []
    for start, end, _ in entities:
        edges += [start, end]
    return edges


def entity_record(text: str, entity: Entity) -> dict[str, Any]:
    """Returns an entity in character offsets as an answer lists it, but without a score."""
    start, end, label = entity
    return {"start": start, "end": end, "text": text[start:end], "label": label}


def answer_entities(answer: Answer) -> list[Entity]:
    """Returns the entities of an answer, in character offsets."""
    return [(entity["start"], entity["end"], entity["label"]) for entity in answer["entities"]]
