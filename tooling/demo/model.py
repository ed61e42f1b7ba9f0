"""The demo model: a trunk of four layers and a draft block."""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, linear, pad

import config as c
from layers import (
    Attention,
    DeltaNet,
    Experts,
    HyperConnection,
    Mix,
    NgramTable,
    Pass,
    gain,
    matrix,
    norm,
)


class Block(nn.Module):
    def __init__(self, mixer: nn.Module) -> None:
        super().__init__()
        self.hc_attn, self.mixer = HyperConnection(), mixer
        self.hc_ffn, self.experts = HyperConnection(), Experts()

    def forward(self, streams: Tensor, run: Pass) -> Tensor:
        streams = self.hc_attn.forward(streams, self.mixer, run)
        return self.hc_ffn.forward(streams, self.experts, run)


class DraftEnds(nn.Module):
    """What the draft block has before and after an ordinary layer."""

    def __init__(self) -> None:
        super().__init__()
        self.enorm = gain(c.WIDTH)
        self.hnorm = gain(c.STREAMS, c.WIDTH)
        self.eh_proj = matrix(c.WIDTH, 2 * c.WIDTH, scale=0.5)
        self.hc_head = Mix()


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.token_embd = matrix(c.VOCABULARY, c.WIDTH, scale=3)
        self.ngrams = NgramTable()
        mixers = [*(DeltaNet() for _ in range(c.LAYERS - 1)), Attention(), Attention()]
        self.blk = nn.ModuleList(map(Block, mixers))
        self.nextn = DraftEnds()
        self.output_hc = Mix()
        self.output = matrix(c.VOCABULARY, c.WIDTH)

    def embed(self, tokens: Tensor) -> Tensor:
        return embedding(tokens, self.token_embd)[:, :, None].expand(-1, -1, c.STREAMS, -1)

    def forward(self, tokens: Tensor, run: Pass) -> tuple[Tensor, Tensor]:
        """The next token's logits and the final streams, at every position."""
        streams = self.embed(tokens)
        for layer in range(c.LAYERS):
            if layer == c.NGRAM_LAYER:
                streams = self.ngrams(streams, tokens)
            streams = self.blk[layer](streams, run)
        return linear(self.output_hc.read(streams)[0], self.output), streams

    def draft(self, tokens: Tensor, streams: Tensor, run: Pass) -> tuple[Tensor, Tensor]:
        """The same from the draft block, which sees each token and the streams before it."""
        earlier = pad(streams[:, :-1], (0, 0, 0, 0, 1, 0))
        halves = [norm(self.embed(tokens), self.nextn.enorm), norm(earlier, self.nextn.hnorm)]
        streams = self.blk[c.LAYERS](linear(torch.cat(halves, -1), self.nextn.eh_proj), run)
        return linear(self.nextn.hc_head.read(streams)[0], self.output), streams
