"""The object that `lmjax.load` returns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from lmjax.common.arrays import Array, Inputs, Params
from lmjax.common.errors import UserError, require
from lmjax.data.batching.packing import BatchShape, PackedBatch
from lmjax.inference.batching import BatchRunner
from lmjax.inference.data_frames import input_rows
from lmjax.inference.embedding import Embedder, EmbeddingCounts, TextPooling
from lmjax.inference.empty_inputs import answer_with_empty_inputs
from lmjax.inference.fill_mask import MaskFiller
from lmjax.inference.generation import TextGenerator, can_generate
from lmjax.inference.make_predictor import make_predictor
from lmjax.inference.max_length import TruncationCounter
from lmjax.inference.predictor import Predictor
from lmjax.inference.saved_model import ModelDescription, save_model
from lmjax.inference.stateful_elmo import StatefulElmo
from lmjax.inference.texts import list_texts, tokenize_chunks, tokenize_texts
from lmjax.io.outputs import output_path
from lmjax.models.elmo import Elmo, ElmoConfig
from lmjax.models.static_encoder import VectorsConfig
from lmjax.models.transformer import Transformer
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.module import with_execution
from lmjax.tasks.base.task import Answer
from lmjax.tokenizers.tokenizer import Tokenizer, TokenSequence
from lmjax.tokenizers.word_tokenizer import FIRST_WORD_ID, WordTokenizer
from lmjax.training.mesh import make_mesh
from lmjax.training.precision import DTypeName
from lmjax.training.sharding import copy_to_devices
from lmjax.word_vectors.search import WordVectors

Matrix = Literal["words", "contexts"]


@dataclass(frozen=True)
class Encoded:
    """One text as the encoder saw it, special tokens included."""

    tokens: list[str]
    offsets: np.ndarray
    """[token, 2] Each token's start and end in the text; (0, 0) for a special token."""
    layers: np.ndarray
    """[layer, token, width] The embeddings first. `layers[-1, 0]` is the [CLS] vector."""


class Model:
    """An encoder with its tokenizer, and whichever heads it was trained with."""

    def __init__(self, description: ModelDescription, tokenizer: Tokenizer, weights: Params, dtype: DTypeName) -> None:
        self.description = description
        """The one member that is not offered."""
        self.config, self.tokenizer, self.dtype = description.config, tokenizer, dtype
        self.module = description.build_encoder(dtype)
        self.weights = copy_to_devices(weights, make_mesh())
        """All the parameters, by part: `encoder`, `masked_lm`, `head` and so on."""
        self._embedder = Embedder(self.module, tokenizer, description.embedding)
        self._layers = BatchRunner(self._stack_layers, self.config.max_length)

    def __repr__(self) -> str:
        shape = f"{f'{self.config.layers} layers' if self.config.layers else 'word vectors'} x {self.config.width}"
        return f"<lmjax.Model: {shape}, {self.description.vocab_size:,} tokens, parts {', '.join(self.weights)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Lets `pickle` and `copy.deepcopy` take the weights as NumPy arrays, without the compiled programs."""
        return Model, (self.description, self.tokenizer, jax.device_get(self.weights), self.dtype)

    @property
    def params(self) -> Params:
        """The parameters of `module`."""
        return self.weights["encoder"]

    def inputs(self, texts: Iterable[str]) -> Inputs:
        """What `module` takes: one padded row for each text."""
        framed = self._frame(texts)
        shape = BatchShape(len(framed), max((len(text.ids) for text in framed), default=0), 1)
        return PackedBatch(framed, [[index] for index in range(len(framed))], shape).inputs()

    def embed(
        self,
        texts: Iterable[str],
        pooling: TextPooling | None = None,
        layer: int = -1,
        normalize: bool | None = None,
        prompt_name: str | None = None,
    ) -> np.ndarray:
        """Gives `[text, width]`: the model's own embedding, or else the mean over a layer's tokens, special ones too.

        `prompt_name` chooses one of a sentence-transformers model's prompts. An empty text gets zeros. With word
        vectors the mean is over the known words, and a text that has none gets zeros too.
        """
        head = self.description.head
        texts = list_texts(texts, column=getattr(head and head.task, "text", "text"))
        plan = self._embedder.plan(pooling, layer, normalize, prompt_name)
        vectors = np.empty((len(texts), self._embedder.width(plan)), np.float32)
        start = 0
        for part in self._embedder.stream(self.weights, texts, plan, EmbeddingCounts()):
            vectors[start : start + len(part)] = part
            start += len(part)
        return vectors

    def encode(self, texts: Iterable[str | Sequence[str]], stateful: bool = False) -> list[Encoded]:
        """Each text's tokens, their offsets, and their vectors in every layer. A text may be a list of its words.

        With `stateful`, ELMo's LSTMs go on from each text to the next, where they otherwise start each from zeros.
        """
        texts = list_texts(texts, split=True)
        require(not stateful or isinstance(self.module, Elmo), "Only ELMo has a state to carry. Leave out stateful.")
        if stateful:
            framed = tokenize_texts(self.tokenizer, texts, self.config.max_length, split=True)
            vectors = self._consecutive(self.params, framed)
        else:
            framed, vectors = [], []
            chunks = tokenize_chunks(self.tokenizer, texts, self.config.max_length)
            for chunk, found in self._layers.stream(self.params, chunks, lambda packed, x, _: packed.per_token(x)):
                framed += chunk.texts
                vectors += found
        return [
            Encoded(self._tokens(text, tokens), tokens.offsets, layers.swapaxes(0, 1))
            for text, tokens, layers in zip(texts, framed, vectors, strict=True)
        ]

    def fill_mask(self, text: str, top_k: int = 5) -> list[dict[str, Any]]:
        """The likeliest tokens for each [MASK], best first: `mask` (which one, from 0), `token` and `score`."""
        require(top_k > 0, f"top_k must be positive, not {top_k}.")
        guesses = list(self._guesser(self.weights, self._guesser.tokenize_with_masks([text])))
        require(guesses, f"The text holds no [MASK] within the model's {self.config.max_length} tokens.")
        return [
            {"mask": number, "token": self.tokenizer.decode([token]).strip(), "score": float(np.exp(scores[token]))}
            for number, (_, _, scores) in enumerate(guesses)
            for token in np.argsort(-scores)[:top_k].tolist()
        ]

    def generate(
        self, prompts: Iterable[str], max_tokens: int = 32, temperature: float = 0.0, seed: int = 0
    ) -> list[str]:
        """What a causal model writes after each prompt, or an encoder-decoder in answer. Greedy at temperature 0."""
        framed = self._frame(prompts)
        tokens = self._writing.tokens(self.weights, framed, max_tokens, temperature, seed)
        return list(map(self._writing.text, framed, tokens))

    @cached_property
    def _writing(self) -> TextGenerator:
        require(
            can_generate(self.config, self.weights),
            "This model writes no text. Use a causal one such as GPT-2, or an encoder-decoder such as T5.",
        )
        assert isinstance(self.module, Transformer)
        return TextGenerator(self.module, self.tokenizer)

    def predict(self, inputs: Iterable[Any]) -> list[Answer]:
        """A fine-tuned model's answer for each input: a text, a tuple of what its task takes, or a data frame's row."""
        task = self.description.task_head.task
        examples = map(task.parse_input, input_rows(inputs, task.input_columns))
        answered = answer_with_empty_inputs(
            task, examples, partial(self._predictor.predict, self.weights, truncation=TruncationCounter())
        )
        return [answer for _, answer in answered]

    def vectors(self, matrix: Matrix = "words") -> WordVectors:
        """A word-vector model's words with their own vectors, or with those that they have as contexts."""
        require(matrix in ("words", "contexts"), f"`matrix` must be words or contexts, not {matrix!r}.")
        if not (isinstance(self.config, VectorsConfig) and isinstance(self.tokenizer, WordTokenizer)):
            raise UserError(
                "This model has no word vectors: a token's vector depends on the text around it. Give a model of word"
                " vectors or a word2vec or GloVe file, or use `lmjax embed` for the vectors of texts."
            )
        part, words = "encoder" if matrix == "words" else "contexts", tuple(self.tokenizer.words)
        require(part in self.weights, "This model has only one matrix, with no contexts. Use `matrix=words`.")
        return WordVectors(words, np.asarray(self.weights[part]["tokens"])[FIRST_WORD_ID : FIRST_WORD_ID + len(words)])

    def save(self, folder: str | Path) -> None:
        """Writes a new folder that `lmjax.load` reads."""
        save_model(output_path(folder, "folder"), self.description, self.tokenizer, self.weights)

    @cached_property
    def _predictor(self) -> Predictor:
        return make_predictor(self.description.task_head, self.module, self.tokenizer)

    @cached_property
    def _guesser(self) -> MaskFiller:
        return MaskFiller(self.module, self.tokenizer, self.weights)

    @cached_property
    def _consecutive(self) -> StatefulElmo:
        assert isinstance(self.module, Elmo)
        return StatefulElmo(self.module)

    def _tokens(self, text: str | Sequence[str], framed: TokenSequence) -> list[str]:
        """ELMo reads any word, whether or not the vocabulary has it."""
        pieces, whole = self.tokenizer.pieces(framed.ids), text if isinstance(text, str) else " ".join(text)
        if isinstance(self.config, ElmoConfig):
            pieces[1:-1] = [whole[start:end] for start, end in framed.offsets[1:-1].tolist()]
        return pieces

    def _frame(self, texts: Iterable[str]) -> list[TokenSequence]:
        return tokenize_texts(self.tokenizer, texts, self.config.max_length)

    def _stack_layers(self, params: Params, inputs: Inputs, execution: ExecutionConfig) -> Array:
        layers: Any = with_execution(self.module, execution).apply({"params": params}, inputs)
        return jnp.stack(layers, axis=2)
