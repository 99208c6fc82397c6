"""CamemBERT (Martin et al., 2020)."""

from lmjax.interop.hf.families.roberta import Roberta


class Camembert(Roberta):
    """RoBERTa with a SentencePiece tokenizer, whose ids are arranged otherwise than XLM-RoBERTa's."""

    model_type = "camembert"
    class_prefix = "Camembert"
    tokenizer_class = "CamembertTokenizer"
    default_vocab_size = 30522
