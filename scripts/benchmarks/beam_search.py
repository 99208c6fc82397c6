"""t5-small's translations by beam search, against transformers. Tokenizing is timed too, and each side is scored."""

import argparse
from functools import partial
from itertools import islice
from typing import Any

import lmjax
from benchmarks.settings import Torch, start_jax
from benchmarks.turns import Turn, contest
from lmjax.common.arrays import batched
from lmjax.data.formats.parallel_text import read_aligned_lines
from lmjax.metrics.translation import translation_scores

MODEL = "google-t5/t5-small"
PREFIX = "translate English to German: "
BEAMS = 4
_SENTENCES = 256
_MAX_TOKENS = 96
_PEER_BATCH_SIZES = {"cpu": (16, 32, 64), "cuda": (64, 256)}


def ours(prompts: list[str], references: list[str], device: str) -> Turn:
    model = lmjax.load(MODEL, start_jax(device))
    return lambda: _figures(model.generate(prompts, beams=BEAMS), references)


def in_torch(prompts: list[str], references: list[str], how: Torch, batch_size: int) -> Turn:
    """The batches are sorted by length, so that a batch's texts end at about the same step."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    dtype = torch.bfloat16 if how.bf16 else torch.float32
    model: Any = transformers.AutoModelForSeq2SeqLM.from_pretrained(MODEL, dtype=dtype).to(how.device).eval()

    @torch.inference_mode()
    def turn() -> dict[str, float]:
        lengths = [len(ids) for ids in tokenizer(prompts)["input_ids"]]
        texts = [""] * len(prompts)
        for indices in batched(sorted(range(len(prompts)), key=lambda index: -lengths[index]), batch_size):
            inputs = tokenizer([prompts[index] for index in indices], padding=True, return_tensors="pt").to(how.device)
            token_ids = model.generate(**inputs, num_beams=BEAMS, max_new_tokens=_MAX_TOKENS)
            for index, text in zip(indices, tokenizer.batch_decode(token_ids, skip_special_tokens=True), strict=True):
                texts[index] = text
        return _figures(texts, references)

    return turn


def translate(options: argparse.Namespace) -> list[dict[str, Any]]:
    from lmjax.training.precision import fastest_dtype

    source_file, target_file = (next(options.data.glob(f"multi30k/val.{language}*")) for language in ("en", "de"))
    pairs = list(islice(read_aligned_lines(source_file, target_file, encoding=None), _SENTENCES))
    prompts = [PREFIX + pair.source for pair in pairs]
    references = [pair.target for pair in pairs]

    how = Torch(options.device, bf16=options.device == "cuda" or fastest_dtype() == "bfloat16", compiled=False)
    sides = {"lmjax": partial(ours, prompts, references, options.device)}
    for size in _PEER_BATCH_SIZES[options.device]:
        sides[f"transformers, {how}, {size} texts a batch"] = partial(in_torch, prompts, references, how, size)
    return contest(sides, options.turns, untimed=1)


def _figures(texts: list[str], references: list[str]) -> dict[str, float]:
    return {"amount": len(texts), "score": translation_scores(texts, references)["bleu"]}
