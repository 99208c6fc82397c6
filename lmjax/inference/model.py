"""The object that `lmjax.load` returns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np
from jaxtyping import Float, Int

from lmjax.common.arrays import DTypeName, Inputs, Params
from lmjax.common.errors import UserError, require
from lmjax.config.generation_settings import DecodingOptions
from lmjax.data.batching.packing import BatchShape, PackedBatch
from lmjax.inference.answer_options import with_answer_options
from lmjax.inference.backend import Backend
from lmjax.inference.batching import TextChunk
from lmjax.inference.data_frames import input_rows
from lmjax.inference.embedding import Embedder, EmbeddingCounts, TextPooling, warn_if_not_embedder
from lmjax.inference.empty_inputs import answer_with_empty_inputs
from lmjax.inference.max_length import TruncationCounter
from lmjax.inference.onnx_backend import OnnxBackend
from lmjax.inference.onnx_runner import GRAPH
from lmjax.inference.predictor import Predictor
from lmjax.inference.saved_model import ModelDescription, save_model
from lmjax.inference.texts import list_texts, tokenize_chunks, tokenize_texts
from lmjax.io.outputs import output_path
from lmjax.models.elmo_config import ElmoConfig
from lmjax.models.encoder_config import is_word_vectors
from lmjax.tasks.base.options import AnswerOptions
from lmjax.tasks.base.task import Answer
from lmjax.tokenizers.encoding import TokenSequence
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.tokenizers.word_tokenizer import FIRST_WORD_ID, WordTokenizer
from lmjax.word_vectors.search import WordVectors

if TYPE_CHECKING:
    from lmjax.inference.jax_backend import JaxBackend
    from lmjax.models.encoders import Encoder

Matrix = Literal["words", "contexts"]


@dataclass(frozen=True)
class Encoded:
    """One text as the encoder saw it, special tokens included."""

    tokens: list[str]
    offsets: Int[np.ndarray, "token 2"]
    """Each token's start and end in the text. A special token has (0, 0)."""
    layers: Float[np.ndarray, "layer token width"]
    """The embeddings, and then each layer's hidden states. `layers[-1, 0]` is the [CLS] vector."""


class Model:
    """An encoder with its tokenizer, and whichever heads it was trained with."""

    def __init__(self, description: ModelDescription, tokenizer: Tokenizer, weights: Params, dtype: DTypeName) -> None:
        self.description = description
        """The content of the model's lmjax.json. It is not part of the public interface."""
        self.config = description.config
        self.tokenizer = tokenizer
        self.dtype = dtype
        self._backend = _make_backend(description, tokenizer, weights, dtype)

    def __repr__(self) -> str:
        shape = f"{self.config.noun} x {self.config.width}"
        if self.config.is_contextual:
            shape = f"{self.config.layers} layers x {self.config.width}"
        parts = ", ".join(self._backend.weights)
        return f"<lmjax.Model: {shape}, {self.description.vocab_size:,} tokens, parts {parts}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Lets `pickle` and `copy.deepcopy` take the weights as NumPy arrays, without the compiled programs."""
        return Model, (self.description, self.tokenizer, self._backend.host_weights(), self.dtype)

    @property
    def module(self) -> "Encoder":
        """The encoder as a Flax module."""
        return jax_backend_of(self).module

    @property
    def weights(self) -> Params:
        """All the parameters, under keys such as "encoder", "masked_lm" and "head"."""
        return jax_backend_of(self).weights

    @property
    def params(self) -> Params:
        """The parameters of `module`."""
        return self.weights["encoder"]

    def inputs(self, texts: Iterable[str]) -> Inputs:
        """Returns the argument that `module` takes, with one padded row for each text."""
        sequences = tokenize_texts(self.tokenizer, texts, self.config.max_length)
        longest = max((len(sequence.ids) for sequence in sequences), default=0)
        rows = [[index] for index in range(len(sequences))]
        return PackedBatch(sequences, rows, BatchShape(rows=len(rows), length=longest, slots=1)).inputs()

    def embed(
        self,
        texts: Iterable[str],
        pooling: TextPooling | None = None,
        layer: int = -1,
        normalize: bool | None = None,
        prompt_name: str | None = None,
        dimensions: int | None = None,
    ) -> Float[np.ndarray, "text width"]:
        """Returns a vector for each text: a sentence embedder's own, or else the mean of all of a layer's tokens.

        `prompt_name` chooses one of a sentence-transformers model's prompts. `dimensions` keeps only each vector's
        first elements, which are normalised again if the model normalises. An empty text gets zeros. With word
        vectors the mean is over the known words, and a text that has none gets zeros too.
        """
        texts = list_texts(texts, column=self._text_column())
        plan = self._embedder.plan(pooling, layer, normalize, prompt_name, dimensions)
        if pooling is None and layer == -1:
            warn_if_not_embedder(self.description)
        vectors = np.empty((len(texts), self._embedder.width(plan)), np.float32)
        start = 0
        for chunk in self._embedder.stream(self._backend.weights, texts, plan, EmbeddingCounts()):
            vectors[start : start + len(chunk)] = chunk
            start += len(chunk)
        return vectors

    def encode(self, texts: Iterable[str | Sequence[str]], stateful: bool = False) -> list[Encoded]:
        """Returns each text's tokens, their offsets, and their vectors in every layer. A text may be a list of words.

        With `stateful`, ELMo's LSTMs carry their state from each text to the next. Otherwise each starts from zeros.
        """
        texts = list_texts(texts, allow_word_lists=True)
        chunks = tokenize_chunks(self.tokenizer, texts, self.config.max_length)
        sequences, hidden_states = jax_backend_of(self).hidden_states(chunks, stateful)
        return [
            Encoded(self._token_strings(text, sequence), sequence.offsets, layers.swapaxes(0, 1))
            for text, sequence, layers in zip(texts, sequences, hidden_states, strict=True)
        ]

    def fill_mask(self, text: str, top_k: int = 5) -> list[dict[str, Any]]:
        """Returns the likeliest tokens for each [MASK], best first, as dicts of "mask", "token" and "score"."""
        return jax_backend_of(self).fill_mask(text, top_k)

    def generate(
        self,
        prompts: Iterable[str],
        max_tokens: int | None = None,
        temperature: float = 0.0,
        seed: int = 0,
        beams: int | None = None,
        length_penalty: float | None = None,
    ) -> list[str]:
        """Returns the text that a causal model or an encoder-decoder generates for each prompt.

        Above temperature 0, tokens are sampled. Otherwise they come from a search with `beams`, by default as many as
        the model's own settings say. `max_tokens` is by default 32, and more for an encoder-decoder's long prompts.
        """
        options = DecodingOptions(
            max_tokens=max_tokens, temperature=temperature, seed=seed, beams=beams, length_penalty=length_penalty
        )
        sequences = tokenize_texts(self.tokenizer, prompts, self.config.max_length)
        chunk = TextChunk(sequences, features=range(len(sequences)))
        return [text for _, texts in jax_backend_of(self).generate([chunk], options) for text in texts]

    def predict(self, inputs: Iterable[Any], top_k: int | None = None, precision: float | None = None) -> list[Answer]:
        """Returns a fine-tuned model's answer for each input: a text, a tuple of texts, or a data frame's row.

        With `top_k`, a classifier also lists that many labels as "top", or all for 0. With `precision`, such as 95,
        its "label" is None under the score at which that percentage of its held-out answers were right.
        """
        predictor = with_answer_options(self._predictor, AnswerOptions(top_k=top_k, precision=precision))
        task = predictor.task
        examples = map(task.parse_input, input_rows(inputs, task.input_columns))
        predict = partial(predictor.predict, self._backend.weights, truncation=TruncationCounter())
        return [answer for _, answer in answer_with_empty_inputs(task, examples, predict)]

    def vectors(self, matrix: Matrix = "words") -> WordVectors:
        """Returns a word-vector model's words with their input vectors, or with word2vec's output ("context") ones."""
        require(matrix in ("words", "contexts"), f"`matrix` must be words or contexts, not {matrix!r}.")
        if not (is_word_vectors(self.config) and isinstance(self.tokenizer, WordTokenizer)):
            reason = "its tokens are subwords"
            if self.config.is_contextual:
                reason = "a token's vector depends on the text around it"
            raise UserError(
                f"This model has no word vectors: {reason}. Give a model of word vectors or a word2vec or GloVe file,"
                " or use `lmjax embed` for the vectors of texts."
            )
        part = {"words": "encoder", "contexts": "contexts"}[matrix]
        require(part in self.weights, "This model has only one matrix, with no contexts. Use `matrix=words`.")
        words = tuple(self.tokenizer.words)
        table = np.asarray(self.weights[part]["tokens"])
        return WordVectors(words, table[FIRST_WORD_ID : FIRST_WORD_ID + len(words)])

    def with_weights(self, weights: Params) -> "Model":
        """Returns a copy of the model with new values for some of the parts of `weights`, such as "encoder"."""
        return Model(self.description, self.tokenizer, jax_backend_of(self).updated_weights(weights), self.dtype)

    def save(self, folder: str | Path) -> None:
        """Writes a new folder that `lmjax.load` reads."""
        save_model(output_path(folder, "folder"), self.description, self.tokenizer, self.weights)

    # Each of these keeps its compiled programs between calls.

    @cached_property
    def _predictor(self) -> Predictor:
        return self._backend.predictor(self.description.task_head)

    @cached_property
    def _embedder(self) -> Embedder:
        return self._backend.embedder(self.description.embedding)

    def _text_column(self) -> str:
        """Returns the column of a data frame that `embed` reads: the first text column of a task on a table."""
        head = self.description.head
        if head and head.task.target_columns:
            return head.task.input_columns[0]
        return "text"

    def _token_strings(self, text: str | Sequence[str], sequence: TokenSequence) -> list[str]:
        tokens = self.tokenizer.pieces(sequence.ids)
        if isinstance(self.config, ElmoConfig):  # ELMo reads any word, whether or not the vocabulary has it.
            if not isinstance(text, str):
                text = " ".join(text)
            tokens[1:-1] = [text[start:end] for start, end in sequence.offsets[1:-1].tolist()]
        return tokens


def backend_of(model: Model) -> Backend:
    """Returns what computes for the model. This is a function, since it is no part of `Model`'s public interface."""
    return model._backend


def jax_backend_of(model: Model) -> "JaxBackend":
    """Returns the model's backend, for all that only JAX can do. An ONNX model raises a `UserError`."""
    require(
        not isinstance(model._backend, OnnxBackend),
        "This is an ONNX model, which serves only to predict, evaluate, embed and search. For anything else, such as"
        " training, exporting or a token's vectors, use the model that it was exported from.",
    )
    return cast("JaxBackend", model._backend)


def _make_backend(description: ModelDescription, tokenizer: Tokenizer, weights: Params, dtype: DTypeName) -> Backend:
    if GRAPH in weights:
        return OnnxBackend(description, tokenizer, weights)

    from lmjax.inference.jax_backend import JaxBackend  # It imports JAX, which an ONNX model does without.

    return JaxBackend(description, tokenizer, weights, dtype)
