"""BERT's and ModernBERT's architectures in PyTorch, written for speed: the peer on a GPU.

Unlike the stock models, they compile to one graph of static shapes, project queries, keys and values in one product,
and compute logits only at the masked positions. They follow lmjax's config, so both sides do the same work.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

IGNORED = -100
"""The label of a position that has nothing to predict."""

_VOCABULARY_UNIT = 64  # tensor cores are slow on an odd number of logits


def _norm(config: Any) -> nn.LayerNorm:
    return nn.LayerNorm(config.width, config.norm_epsilon, bias=config.bias)


def gather(vectors: Tensor, columns: Tensor) -> Tensor:
    """The vectors `[row, token, width]` at some columns `[row, chosen]` of each row."""
    return vectors.gather(1, columns[..., None].expand(-1, -1, vectors.shape[-1]))


class Projections(nn.Module):
    """Several linear layers on one input, as one product. Their matrices stay apart for Muon's sake."""

    def __init__(self, config: Any, count: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.matrices = nn.Parameter(config.init_std * torch.randn(count, outputs, inputs))
        self.bias = nn.Parameter(torch.zeros(count * outputs)) if config.bias else None

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.matrices.flatten(0, 1), self.bias)


def _rotate(x: Tensor, angles: tuple[Tensor, Tensor]) -> Tensor:
    cos, sin = angles
    first, second = x.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1).to(x.dtype)


class Block(nn.Module):
    """Self-attention and a feed-forward layer, each inside a residual connection."""

    def __init__(self, config: Any, first: bool) -> None:
        super().__init__()
        self.config = config
        self.query_key_value = Projections(config, 3, config.width, config.width)
        self.output = Projections(config, 1, config.width, config.width)
        self.up = Projections(config, 2 if config.gated else 1, config.width, config.feed_forward)
        self.down = Projections(config, 1, config.feed_forward, config.width)
        normed_by_embeddings = first and config.norm == "pre"
        self.attention_norm = nn.Identity() if normed_by_embeddings else _norm(config)
        self.feed_forward_norm = _norm(config)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, x: Tensor, mask: Tensor | None, angles: tuple[Tensor, Tensor] | None) -> Tensor:
        if self.config.norm == "pre":
            x = x + self.attend(self.attention_norm(x), mask, angles)
            return x + self.feed_forward(self.feed_forward_norm(x))
        x = self.attention_norm(x + self.attend(x, mask, angles))
        return self.feed_forward_norm(x + self.feed_forward(x))

    def attend(self, x: Tensor, mask: Tensor | None, angles: tuple[Tensor, Tensor] | None) -> Tensor:
        heads = self.query_key_value(x).unflatten(-1, (3, self.config.heads, -1))
        query, key, value = heads.unbind(2)
        if angles is not None:
            query = _rotate(query, angles)
            key = _rotate(key, angles)
        rate = self.config.attention_dropout if self.training else 0.0
        mixed = functional.scaled_dot_product_attention(
            query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2), attn_mask=mask, dropout_p=rate
        )
        return self.dropout(self.output(mixed.transpose(1, 2).flatten(2)))

    def feed_forward(self, x: Tensor) -> Tensor:
        if self.config.gated:
            up, gate = self.up(x).chunk(2, dim=-1)
            hidden = functional.gelu(up) * gate
        else:
            hidden = functional.gelu(self.up(x))
        return self.dropout(self.down(hidden))


class Encoder(nn.Module):
    """Token ids to the last layer's vectors."""

    def __init__(self, config: Any, vocab_size: int) -> None:
        super().__init__()
        self.config = config
        self.tokens = self._table(vocab_size + -vocab_size % _VOCABULARY_UNIT)
        self.token_types = self._table(config.token_types) if config.token_types else None
        if config.positions == "rotary":
            frequencies = config.rotary_base ** (-torch.arange(0, config.head_dim, 2) / config.head_dim)
            angles = torch.arange(config.max_length)[:, None, None] * frequencies
            self.register_buffer("cos", angles.cos())
            self.register_buffer("sin", angles.sin())
        else:
            self.positions = self._table(config.max_length)
        self.embedding_norm = _norm(config)
        self.dropout = nn.Dropout(config.dropout)
        self.blocks = nn.ModuleList(Block(config, first=layer == 0) for layer in range(config.layers))
        self.final_norm = _norm(config) if config.norm == "pre" else nn.Identity()

    def _table(self, rows: int) -> nn.Parameter:
        return nn.Parameter(self.config.init_std * torch.randn(rows, self.config.width))

    def forward(self, ids: Tensor, positions: Tensor, token_types: Tensor, mask: Tensor | None = None) -> Tensor:
        """`mask` says which keys a query may see. Without one, SDPA can take its fastest kernel."""
        x = functional.embedding(ids, self.tokens)
        if self.token_types is not None:
            x = x + functional.embedding(token_types, self.token_types)
        angles = None
        if self.config.positions == "rotary":
            angles = (self.cos[positions], self.sin[positions])
        else:
            x = x + functional.embedding(positions, self.positions)
        x = self.dropout(self.embedding_norm(x))
        for block in self.blocks:
            x = block(x, mask, angles)
        return self.final_norm(x)


class Classifier(nn.Module):
    """BERT's pooler and a linear layer. It gives the loss of two-way labels at some columns of each row."""

    def __init__(self, width: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.pooler = nn.Linear(width, width)
        self.dropout = nn.Dropout(dropout)
        self.scores = nn.Linear(width, 2)

    def forward(self, vectors: Tensor, columns: Tensor, labels: Tensor) -> Tensor:
        pooled = self.dropout(self.pooler(gather(vectors, columns)).tanh())
        return functional.cross_entropy(self.scores(pooled).flatten(0, 1), labels.flatten(), ignore_index=IGNORED)


class Pretraining(nn.Module):
    """The loss of a masked LM, with next-sentence prediction or repeated-token detection if the config has them.

    Each row must hold one text or pair, as those of `steps.random_batches` do.
    """

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.objective = config.objective
        width = config.model.width
        self.encoder = Encoder(config.model, config.tokenizer.vocab_size)
        self.transform = nn.Linear(width, width, bias=config.model.bias)
        self.norm = _norm(config.model)
        self.bias = nn.Parameter(torch.zeros(len(self.encoder.tokens)))
        self.next_sentence = Classifier(width) if self.objective.next_sentence else None
        self.repeats = nn.Linear(width, 1) if self.objective.repeats else None

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        ids = batch["ids"]
        vectors = self.encoder(ids, batch["positions"], batch["token_types"])
        masked = gather(vectors, batch["columns"]).flatten(0, 1)
        logits = functional.linear(self.norm(functional.gelu(self.transform(masked))), self.encoder.tokens, self.bias)
        loss = functional.cross_entropy(logits, batch["labels"].flatten(), ignore_index=IGNORED)
        if self.next_sentence is not None:
            pair_loss = self.next_sentence(vectors, batch["pair_columns"], batch["pair_labels"])
            loss = loss + self.objective.next_sentence * pair_loss
        if self.repeats is not None:
            repeated = (ids[:, :, None] == ids[:, None, :]).sum(-1) > 1
            scores = self.repeats(vectors)[..., 0].float()
            loss = loss + self.objective.repeats * functional.binary_cross_entropy_with_logits(scores, repeated.float())
        return loss


class FineTuning(nn.Module):
    """The loss of classifying texts that are packed into rows."""

    def __init__(self, config: Any, vocab_size: int) -> None:
        super().__init__()
        self.encoder = Encoder(config, vocab_size)
        self.classifier = Classifier(config.width, config.dropout)

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        segments = batch["segments"]
        same_text = segments[:, None, :, None] == segments[:, None, None, :]
        vectors = self.encoder(batch["ids"], batch["positions"], torch.zeros_like(segments), same_text)
        return self.classifier(vectors, batch["columns"], batch["labels"])


class MeanVectors(nn.Module):
    """The mean of the last layer over each padded text, whose padding has the id 0."""

    def __init__(self, config: Any, vocab_size: int) -> None:
        super().__init__()
        self.encoder = Encoder(config, vocab_size)

    def forward(self, ids: Tensor) -> Tensor:
        real = ids > 0
        positions = torch.arange(ids.shape[1], device=ids.device)[None]
        vectors = self.encoder(ids, positions, torch.zeros_like(ids), real[:, None, None, :])
        return (vectors.float() * real[..., None]).sum(1) / real.sum(1, keepdim=True)
