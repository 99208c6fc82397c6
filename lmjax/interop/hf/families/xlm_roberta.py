"""XLM-RoBERTa (Conneau et al., 2020)."""

from lmjax.interop.hf.families.roberta import Roberta


class XLMRoberta(Roberta):
    """RoBERTa with a SentencePiece tokenizer."""

    model_type = "xlm-roberta"
    class_prefix = "XLMRoberta"
    tokenizer_class = "XLMRobertaTokenizer"
    default_vocab_size = 30522
