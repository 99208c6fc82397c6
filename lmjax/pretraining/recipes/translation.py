"""Training a transformer to translate, with one vocabulary for both languages."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

from lmjax.common.arrays import DTypeName, Params
from lmjax.data.batching.pair_rows import PairRows
from lmjax.data.corpus.random_text import numbered_tokenizer, random_pair_rows
from lmjax.inference.model import Model
from lmjax.inference.saved_model import ModelDescription
from lmjax.metrics.translation import translation_scores
from lmjax.models.language_model import GenerativeLM
from lmjax.models.transformer import Transformer
from lmjax.pretraining.objectives.translation import Translation
from lmjax.pretraining.parallel_corpus import PairTokenizers, TokenizedPairs
from lmjax.pretraining.recipes.parallel import ParallelRecipe
from lmjax.pretraining.recipes.recipe import PreparedRun
from lmjax.pretraining.recipes.transformer import TransformerRecipe
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.text_to_text import TextToText, bleu_tokenizer
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.training.batch_layout import check_batch_size
from lmjax.training.precision import fastest_dtype
from lmjax.workdir.run_folder import Workdir

logger = logging.getLogger(__name__)


class TranslationRecipe(ParallelRecipe, TransformerRecipe):
    """Trains an encoder-decoder on parallel text. The result is a model for the task text_to_text."""

    _pairs: TokenizedPairs

    def make_tokenizer(self) -> Tokenizer:
        """Returns the joint tokenizer. It carries the settings of the search, as a published model's does."""
        tokenizer = super().make_tokenizer()
        objective = self.config.objective
        generation = replace(tokenizer.generation, num_beams=objective.beams, length_penalty=objective.length_penalty)
        return tokenizer.with_settings(generation=generation)

    def pair_tokenizers(self, tokenizer: Tokenizer) -> PairTokenizers:
        return PairTokenizers(tokenizer, tokenizer)

    def prepare_run(self, tokenizer: Tokenizer) -> PreparedRun:
        data = self.config.data
        encoder = self._make_encoder(tokenizer, self.config.dtype or fastest_dtype())
        pairs = self._pairs = self.corpus.tokenize(self.pair_tokenizers(tokenizer))
        objective = self._build_objective(encoder, tokenizer, pairs.train, pairs.held_out, self.init_weights)
        self.log_summary(objective, pairs, encoder.dtype)

        task = TextToText("text_to_text", text=data.text_field, label=data.target_field or "target")
        head = HeadConfig(task, pooling=None, max_length=encoder.config.max_length, prompt=task.name)
        description = ModelDescription(encoder.config, encoder.vocab_size, head)
        return PreparedRun(objective, description, tokenizer, pairs.report)

    def abstract_objective(self, dtype: DTypeName, devices: int) -> Translation:
        config = self.config
        check_batch_size(config.train, devices)
        tokenizer = self._choose_tokenizer(partial(numbered_tokenizer, config.tokenizer.vocab_size))
        rows = random_pair_rows(tokenizer.vocab_size, config.data.length)
        return self._build_objective(self._make_encoder(tokenizer, dtype), tokenizer, rows, rows, init_weights={})

    def train(self, run: PreparedRun, workdir: Workdir) -> tuple[Params, dict[str, Any]]:
        """Trains the model, and then scores its translations of the held-out sources as `lmjax evaluate` would."""
        weights, metrics = super().train(run, workdir)
        held_out = self._pairs.held_out_pairs
        logger.info(f"Translating the {len(held_out):,} held-out sources.")
        model = Model(run.description, run.tokenizer, weights, "float32")
        hypotheses = model.generate([pair.source for pair in held_out])
        references = [pair.target for pair in held_out]
        scores = translation_scores(hypotheses, references, bleu_tokenizer(references))
        return weights, metrics | scores | {"examples": len(held_out)}

    def _train_tokenizer(self) -> Tokenizer:
        return self.corpus.train_tokenizer(self.config.tokenizer, sides=("source", "target"))

    def _build_objective(
        self, encoder: Transformer, tokenizer: Tokenizer, train_rows: PairRows, held_out: PairRows, init_weights: Params
    ) -> Translation:
        return Translation(
            GenerativeLM(encoder.config, encoder.dtype, encoder.vocab_size),
            train_rows=train_rows,
            held_out=held_out,
            start_id=tokenizer.decoder_start_id,
            label_smoothing=self.config.objective.label_smoothing,
            train=self.config.train,
            init_weights=init_weights,
        )
