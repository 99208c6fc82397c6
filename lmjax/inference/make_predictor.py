"""Chooses the kind of predictor that a fine-tuned model's head calls for."""

from lmjax.inference.head_predictor import HeadPredictor
from lmjax.inference.text_predictor import TextPredictor
from lmjax.inference.trainable_predictor import TrainablePredictor
from lmjax.models.encoders import Encoder
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tokenizers.tokenizer import Tokenizer


def make_predictor(head: HeadConfig, encoder: Encoder, tokenizer: Tokenizer) -> TrainablePredictor:
    """Returns a predictor that writes its answers if the head has a prompt, and else one with an output layer."""
    if head.prompt:
        return TextPredictor(head, encoder, tokenizer)
    return HeadPredictor(head, encoder, tokenizer)
