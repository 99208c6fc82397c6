"""ELMo's training step in PyTorch, on `nn.LSTM(proj_size=...)`: the peer.

It gets lmjax's batches, so its CNN too reads each distinct word once, and its softmax has sparse gradients. It is
spared the clipping and the resets at paragraphs, which `nn.LSTM` lacks.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from benchmarks.settings import Torch
from lmjax.models.sampled_softmax import log_uniform_strata


class TorchElmo(nn.Module):
    def __init__(self, c: Any, vocab_size: int, samples: int) -> None:
        super().__init__()
        self.c, size, self.states = c, sum(c.filters), {}
        self.bytes = nn.Embedding(261, c.character_width)
        self.convolutions = nn.ModuleList(
            nn.Conv1d(c.character_width, count, width) for count, width in zip(c.filters, c.filter_widths, strict=True)
        )
        self.highways = nn.ModuleList(nn.Linear(size, 2 * size) for _ in range(c.highways))
        self.projection = nn.Linear(size, c.projection)
        self.lstms = nn.ModuleList(nn.LSTM(c.projection, c.cells, proj_size=c.projection) for _ in range(2 * c.layers))
        self.table, self.bias = (
            nn.Embedding(vocab_size, c.projection, sparse=True),
            nn.Embedding(vocab_size, 1, sparse=True),
        )
        nn.init.normal_(self.table.weight, std=c.projection**-0.5)
        self.register_buffer("borders", torch.tensor(log_uniform_strata(vocab_size, samples), dtype=torch.long))

    def maxima(self, letters: torch.Tensor) -> torch.Tensor:
        ids = functional.pad(letters.flatten(0, 1), (1, max(self.c.filter_widths) + 1))[:, : self.c.characters]
        x = self.bytes(ids).transpose(1, 2)
        return torch.cat([conv(x).amax(-1) for conv in self.convolutions], -1).unflatten(0, letters.shape[:2])

    def forward(self, short: Any, long: Any, words: Any, targets: Any) -> torch.Tensor:
        c, x = self.c, torch.cat([self.maxima(short), self.maxima(long)], 1).flatten(0, 1).relu()
        for highway in self.highways:
            gate, transform = highway(x).chunk(2, -1)
            x = torch.lerp(x, transform.relu(), gate.sigmoid())
        tops = list(functional.embedding(words.permute(1, 2, 0), self.projection(x)))
        for number, lstm in enumerate(self.lstms):
            x = functional.dropout(tops[number % 2], c.dropout)
            y, state = lstm(x, self.states.get(number))
            tops[number % 2], self.states[number] = x + y if number > 1 else y, tuple(part.detach() for part in state)
        x, targets = functional.dropout(torch.cat(tops).flatten(0, 1), c.dropout), targets.permute(1, 2, 0).flatten()
        sizes, strata = self.borders.diff(), torch.bucketize(targets, self.borders, right=True) - 1
        drawn = self.borders[:-1] + torch.randint_like(sizes, 2**30) % sizes
        own = (x * self.table(targets)).sum(1, keepdim=True) + self.bias(targets) + sizes.log()[strata, None]
        logits = functional.linear(x, self.table(drawn), self.bias(drawn)[:, 0] + sizes.log())
        return 2 * functional.cross_entropy(logits.scatter_(1, strata[:, None], own.to(logits.dtype)), strata)


def elmo_step(config: Any, vocab_size: int, how: Torch) -> Callable[[Any], None]:
    device = how.device
    model = TorchElmo(config.model, vocab_size, config.objective.samples).to(device)
    sparse = [model.table.weight, model.bias.weight]
    dense = [x for x in model.parameters() if all(x is not y for y in sparse)]
    groups = [{"params": dense, "fused" if device == "cpu" else "foreach": True}, {"params": sparse}]
    optimizers = [torch.optim.Adagrad(lr=0.02, initial_accumulator_value=0.01, **group) for group in groups]

    def step(batch: Any) -> None:
        names = ("short", "long", "words", "targets")
        tensors = [torch.from_numpy(batch[name].astype(np.int64)).to(device, non_blocking=True) for name in names]
        with how.autocast():
            loss = model(*tensors)
        loss.backward()
        nn.utils.clip_grad_norm_(dense, config.train.clip_norm)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()

    return step
