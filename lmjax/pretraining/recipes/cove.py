"""Pretraining CoVe, on word vectors that are given and stay fixed, or else on vectors that it learns as it goes."""

import logging
from dataclasses import replace

import numpy as np

from lmjax.common.arrays import DTypeName
from lmjax.common.errors import require
from lmjax.data.batching.pair_rows import PairRows
from lmjax.data.corpus.random_text import assumed_vocab_size, random_pair_rows
from lmjax.inference.model import Model
from lmjax.inference.saved_model import ModelDescription
from lmjax.models.cove import Cove
from lmjax.models.cove_config import CoveConfig
from lmjax.models.encoder_config import is_word_vectors
from lmjax.pretraining.objectives.cove import CoveTranslation, CoveTranslator, TargetDecoder
from lmjax.pretraining.parallel_corpus import PairTokenizers
from lmjax.pretraining.recipes.parallel import ParallelRecipe
from lmjax.pretraining.recipes.recipe import PreparedRun
from lmjax.tokenizers.special_tokens import Template
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.tokenizers.word_tokenizer import SPECIAL_TOKEN_IDS, WordTokenizer
from lmjax.training.batch_layout import check_batch_size
from lmjax.training.precision import fastest_dtype

logger = logging.getLogger(__name__)


class CoveRecipe(ParallelRecipe):
    """Pretrains CoVe. The config's `init` is word vectors, or a CoVe encoder to train further."""

    def check_config(self) -> None:
        check_batch_size(self.config.train)

    def check_init(self, model: Model) -> None:
        require(
            is_word_vectors(model.config) or isinstance(model.config, CoveConfig),
            f"`init={self.config.init}` holds {model.config.noun}. This config takes word vectors or CoVe.",
        )

    def make_tokenizer(self) -> WordTokenizer:
        """Returns the source language's words. They keep their spellings, which a tagger's readout reads."""
        if self.init_model:
            supplied = "shape and vocabulary" if self.init_model.config.is_contextual else "vocabulary and its vectors"
            logger.info(f"The {supplied} are those of {self.config.init}.")
            tokenizer = self.init_model.tokenizer
        else:
            logger.info("The word vectors are learned from these pairs alone. `init` takes those of a larger corpus.")
            tokenizer = self.corpus.train_tokenizer(self.config.tokenizer, sides=["source"])
        assert isinstance(tokenizer, WordTokenizer)
        min_count = self.config.tokenizer.min_count
        require(tokenizer.words, f"No word of `data.train` occurs {min_count} times. Lower `tokenizer.min_count`.")
        return replace(tokenizer, spelled=True)

    def pair_tokenizers(self, tokenizer: Tokenizer) -> PairTokenizers:
        target = self.corpus.train_tokenizer(self.config.objective.target_tokenizer, sides=["target"])
        return PairTokenizers(tokenizer, target.with_template(Template(opening=0, closing=1)))  # text [SEP]

    def prepare_run(self, tokenizer: Tokenizer) -> PreparedRun:
        tokenizers = self.pair_tokenizers(tokenizer)
        pairs = self.corpus.tokenize(tokenizers)
        encoder = Cove(self._model_config(), self.config.dtype or fastest_dtype(), tokenizer.vocab_size)
        objective = self._build_objective(encoder, tokenizers.target.vocab_size, pairs.train, pairs.held_out)
        self.log_summary(objective, pairs, encoder.dtype)

        encodings = tokenizer.encode(pair.source for pair in pairs.held_out_pairs)
        held_out_ids = np.concatenate([encoding.ids for encoding in encodings])
        unknown_share = float(np.mean(held_out_ids == tokenizer.specials.unk))
        logger.info(f"{unknown_share:.0%} of the held-out sources' words and punctuation marks have no vector.")
        report = pairs.report | {"unknown_share": unknown_share}
        return PreparedRun(objective, ModelDescription(encoder.config, tokenizer.vocab_size), tokenizer, report)

    def abstract_objective(self, dtype: DTypeName, devices: int) -> CoveTranslation:
        config = self.config
        check_batch_size(config.train, devices)
        vocab_size = self.init_model.description.vocab_size if self.init_model else assumed_vocab_size(config.tokenizer)
        target_vocab_size = config.objective.target_vocab_size
        rows = random_pair_rows(min(vocab_size, target_vocab_size), config.data.length)
        return self._build_objective(Cove(self._model_config(), dtype, vocab_size), target_vocab_size, rows, rows)

    def _model_config(self) -> CoveConfig:
        config = self.config.model
        if self.init_model is None:
            return config
        if isinstance(self.init_model.config, CoveConfig):
            return self.init_model.config.with_dropout(config.dropout)
        return replace(config, word_width=self.init_model.config.width)

    def _build_objective(
        self, encoder: Cove, target_vocab_size: int, train_rows: PairRows, held_out: PairRows
    ) -> CoveTranslation:
        config = self.config
        decoder = TargetDecoder(config.objective.decoder_config(config.data.length), encoder.dtype, target_vocab_size)
        init_weights = {}
        if self.init_model and isinstance(self.init_model.config, CoveConfig):
            init_weights = {"encoder": self.init_model.params}
        objective = CoveTranslation(
            CoveTranslator(encoder, decoder),
            train_rows=train_rows,
            held_out=held_out,
            start_id=SPECIAL_TOKEN_IDS.pad,
            label_smoothing=config.objective.label_smoothing,
            train=config.train,
            init_weights=init_weights,
        )
        if self.init_model:
            objective.fix_word_vectors(self.init_model.params["tokens"])
        return objective
