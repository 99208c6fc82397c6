"""The transformer. Its config makes it an encoder like BERT, a causal model like GPT-2, or a half of T5."""

from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, UInt32

from lmjax.common.arrays import AnyArray, Array, Inputs
from lmjax.common.errors import require
from lmjax.models.transformer_block import Block, BlockContext
from lmjax.models.transformer_embeddings import Embeddings
from lmjax.models.transformer_layers import TransformerModule
from lmjax.nn.attention import EncoderOutput, Tokens
from lmjax.nn.disentangled_attention import distance_table_rows, distance_table_size
from lmjax.nn.dropout import fold_in, hash_name, row_dropout_keys, split_keys
from lmjax.nn.generation_cache import CacheAccess
from lmjax.nn.layer_stack import run_layer_stack
from lmjax.nn.matmul import activation_dtype
from lmjax.nn.positions import RelativePositionBias


class Transformer(TransformerModule):
    """Embeddings and a stack of blocks. Each row of its input may hold several texts, which do not see each other."""

    vocab_size: int = 0

    @nn.compact
    def __call__(
        self,
        inputs: Inputs,
        dropout_keys: UInt32[Array, " row"] | None = None,
        output_columns: Int[AnyArray, "row chosen"] | None = None,
        *,
        deterministic: bool | None = None,
        token_table: Float[Array, "vocab width"] | None = None,
        encoder_output: EncoderOutput | None = None,
        cache_access: CacheAccess | None = None,
    ) -> list[Float[Array, "row token width"]]:
        """Returns the hidden states: the embeddings, and then the output of each block.

        Args:
            inputs: The token ids, with each token's segment number (which text of the row it is in), position and type.
            dropout_keys: A random number for each row, which turns dropout on. lmjax's trainer passes these, so that
                what is dropped does not depend on the number of devices.
            output_columns: If they are given, the last block computes only these tokens of each row.
            deterministic: False turns dropout on, with `rngs={"dropout": key}` as in any Flax module.
            token_table: Token embeddings that are shared with another transformer, in place of its own.
            encoder_output: If it is given, this transformer is a decoder that attends to it.
            cache_access: During generation, where in the key-value cache the inputs go, and what they attend to.
        """
        require(isinstance(inputs, Inputs), "An encoder takes lmjax.Inputs. A model's inputs(texts) makes them.")
        config = self.config
        num_rows, length = inputs.ids.shape
        token_keys = split_keys(row_dropout_keys(self, num_rows, dropout_keys, deterministic), length)

        embeddings = Embeddings(config, self.dtype, self.vocab_size, execution=self.execution, name="embeddings")
        x = embeddings(inputs, fold_in(token_keys, "embeddings"), token_table)

        position_bias = self.make_position_bias()
        distance_embeddings = self.embed_distances(length)

        def run_block(block: Callable[..., Array], index: int, layer_seed: Any, x: Array) -> Array:
            tokens = Tokens(inputs.segments, inputs.positions, fold_in(token_keys, layer_seed))
            columns = output_columns if index == config.layers - 1 else None
            context = BlockContext(
                index, tokens, position_bias, distance_embeddings, encoder_output, columns, cache_access
            )
            x = self.execution.shard_batch(x)
            return self.execution.shard_batch(block(x, context))

        hidden_states = [x]
        blocks = self.make_blocks()
        if self.uses_scan_or_remat():
            hidden_states += self.run_with_scan_or_remat(blocks, run_block, x, output_columns is not None)
        else:
            for index, block in enumerate(blocks):
                hidden_states.append(run_block(block, index, _layer_seed(index), hidden_states[-1]))

        if config.norm == "pre":
            hidden_states[-1] = self.norm("final_norm")(hidden_states[-1])
        return [states.astype(jnp.float32) for states in hidden_states]

    @nn.nowrap
    def token_table(self) -> Float[Array, "vocab width"]:
        """Returns the token embeddings, for an output layer or a decoder that shares them."""
        if self.is_initializing() and "embeddings" not in self.variables.get("params", {}):
            self(Inputs.blank())  # This call creates them.
        return self.execution.replicate(jnp.asarray(self.variables["params"]["embeddings"]["tokens"]))

    @nn.nowrap
    def make_position_bias(self) -> RelativePositionBias | None:
        """Returns T5's relative position bias, which all layers share, if the model has one."""
        config = self.config
        if not config.has_relative_bias:
            return None
        table = self.embedding_table("distances", config.relative_buckets, config.heads)
        return RelativePositionBias(table, config.relative_distance, config.causal)

    @nn.nowrap
    def embed_distances(self, length: int) -> Float[Array, "distance width"] | None:
        """Returns DeBERTa's embeddings of the distances within a row, which all layers share, if the model has them."""
        config = self.config
        if not config.is_disentangled:
            return None
        size = distance_table_size(config.relative_buckets, config.relative_distance)
        table = self.embedding_table("distances", size, config.width)
        if config.distance_norm:
            table = self.norm("distance_norm")(table)
        return table[distance_table_rows(length, config.relative_buckets, config.relative_distance)]

    @nn.nowrap
    def make_blocks(self) -> list[Block]:
        """Returns the block of each layer. With `config.shared`, as in ALBERT, they are all one module."""

        def make_block(index: int) -> Block:
            return Block(self.config, self.dtype, execution=self.execution, name=f"layer_{index}")

        if self.config.shared:
            return [make_block(0)] * self.config.layers
        return [make_block(index) for index in range(self.config.layers)]

    @nn.nowrap
    def uses_scan_or_remat(self) -> bool:
        """Scan and remat apply only if the blocks write no variables: no new parameters, cache or intermediates."""
        assert self.scope is not None
        return (self.execution.scan or self.execution.remat) and not self.scope.mutable

    @nn.nowrap
    def run_with_scan_or_remat(
        self, blocks: list[Block], run_block: Callable[..., Array], x: Array, last_block_differs: bool
    ) -> list[Array]:
        """Returns each block's output, with the blocks applied as pure functions of their parameters."""
        config = self.config
        unbound_block = blocks[0].clone(parent=None, name=None)

        def layer(index: int, arrays: dict[str, Any], x: Array) -> Array:
            params = arrays.get("params", blocks[0].variables["params"])
            block = partial(unbound_block.apply, {"params": params})
            return run_block(block, index, arrays["seed"], x)

        layer_arrays: list[dict[str, Any]] = [{"seed": _layer_seed(index)} for index in range(config.layers)]
        if not config.shared:
            for arrays, block in zip(layer_arrays, blocks, strict=True):
                arrays["params"] = jax.tree.map(self.cast_for_scan, block.variables["params"])

        # After the embeddings' norm, the first pre-norm block has one norm fewer than the others.
        lacks_first_norm = config.norm == "pre" and config.embedding_norm
        first_block_differs = lacks_first_norm or config.convolution_size > 0
        start = 1 if first_block_differs else 0
        stop = config.layers - 1 if last_block_differs else config.layers
        layers_per_scan_step = config.global_every if config.local_window else 1
        return run_layer_stack(layer, layer_arrays, x, range(start, stop, layers_per_scan_step), self.execution)

    @nn.nowrap
    def cast_for_scan(self, param: Array) -> Array:
        """A scan stacks a copy of the weights. Casting the matrices to bf16 first halves that copy."""
        if self.execution.scan and param.ndim == 2:
            return param.astype(activation_dtype(self.dtype, self.execution))
        return param


def _layer_seed(index: int) -> np.uint32:
    """Returns the number that makes one layer's dropout independent of the others'."""
    return hash_name(f"layer_{index}")
