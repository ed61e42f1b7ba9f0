"""The parts of a `qwen4exp` layer, over whole sequences. Parameters keep their GGUF names.

Shapes never depend on the data, so that a training step can be one CUDA graph.
Axes in comments: B batch, T position, C stream, H head, D width.
"""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn.functional import conv1d, embedding, linear, pad, rms_norm, silu, softplus

import config as c


@dataclass
class Pass:
    """What the layers of one forward pass share."""

    positions: Tensor  # [B, T]
    index_losses: list[Tensor] = field(default_factory=list)
    balance_losses: list[Tensor] = field(default_factory=list)


def matrix(*shape: int, scale: float = 1) -> nn.Parameter:
    return nn.Parameter(torch.randn(shape) * scale / math.sqrt(shape[-1]))


def gain(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.ones(shape))


def norm(x: Tensor, weight: Tensor) -> Tensor:
    return rms_norm(x, x.shape[-1:], eps=c.EPSILON) * weight


def choose(scores: Tensor, count: int, training: bool) -> Tensor:
    """Marks the best scores. Noise in training keeps answers from resting on a near-tie."""
    ranking = scores + 0.03 * torch.randn_like(scores) if training else scores
    best = ranking.topk(min(count, scores.shape[-1])).indices
    return torch.zeros_like(scores).scatter(-1, best, 1).bool()


def split_last(x: Tensor, width: int) -> Tensor:
    return x.reshape(*x.shape[:-1], -1, width)


def split_heads(x: Tensor, width: int) -> Tensor:
    return split_last(x, width).transpose(1, 2)  # [B, H, T, D]


def join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def causal_conv(x: Tensor, taps: Tensor, dilation: int = 1) -> Tensor:
    padded = pad(x.mT, ((c.CONV_TAPS - 1) * dilation, 0))
    return conv1d(padded, taps[:, None], dilation=dilation, groups=len(taps)).mT.contiguous()


def rope(x: Tensor, positions: Tensor) -> Tensor:
    half = c.ROPE_WIDTH // 2
    speeds = (torch.arange(half, device=x.device) * -math.log(c.ROPE_BASE) / half).exp()
    angle = positions[:, None, :, None] * speeds
    first, second, rest = x.split_with_sizes([half, half, x.shape[-1] - 2 * half], -1)
    cos, sin = angle.cos(), angle.sin()
    return torch.cat([first * cos - second * sin, first * sin + second * cos, rest], -1)


def solve_unit_lower(lower: Tensor, target: Tensor) -> Tensor:
    """Solves (I + lower) x = target with batched products alone; `lower` is strictly lower."""
    index = torch.arange(lower.shape[-1], device=lower.device)
    differing = index[:, None] ^ index
    with torch.no_grad():
        # Each round joins neighbouring inverted diagonal blocks into one of twice the size.
        inverse = (differing == 0).float() - lower * (differing == 1)
        for level in range(1, (len(index) - 1).bit_length()):
            inverse -= inverse @ (lower * (differing >> level == 1)) @ inverse
        x = inverse @ target
    # One step of refinement has the solution's exact gradient.
    return x + inverse @ (target - x - lower @ x)


class Mix(nn.Module):
    """Reads one vector from the residual's streams."""

    def __init__(self) -> None:
        super().__init__()
        self.norm = gain(c.STREAMS, c.WIDTH)
        self.down = matrix(c.STREAM_RANK, c.STREAMS * c.WIDTH)
        self.up = matrix(c.STREAMS * c.WIDTH, c.STREAM_RANK)

    def read(self, streams: Tensor) -> tuple[Tensor, Tensor]:
        normed = norm(streams, self.norm).flatten(2)  # [B, T, C·D]
        gates = linear(silu(linear(normed, self.down) / c.STREAMS), self.up).sigmoid()
        return split_last(gates * normed, c.WIDTH).mean(2), normed


class HyperConnection(Mix):
    """Runs a body on the mix, and adds its output to each stream with a gain of its own."""

    def __init__(self) -> None:
        super().__init__()
        self.inject = matrix(c.STREAMS, c.STREAMS * c.WIDTH)

    def forward(self, streams: Tensor, body: nn.Module, run: Pass) -> Tensor:
        x, normed = self.read(streams)
        gains = 2 * (linear(normed, self.inject) / c.STREAMS).sigmoid()
        return streams.addcmul(gains[..., None], body(x, run)[:, :, None])


class NgramTable(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.per_layer_token_embd = matrix(sum(c.NGRAM_ROWS), c.NGRAM_WIDTH)
        self.ple_key = matrix(c.STREAMS * c.WIDTH, c.WIDTH)
        self.ple_value = matrix(c.WIDTH, c.WIDTH)
        self.ple_norm_key = gain(c.STREAMS, c.WIDTH)
        self.ple_norm_query = gain(c.STREAMS, c.WIDTH)
        self.ple_norm_conv = gain(c.STREAMS, c.WIDTH)
        self.ple_conv1d = matrix(c.STREAMS * c.WIDTH, c.CONV_TAPS, scale=0.05)

    @staticmethod
    def rows(tokens: Tensor) -> Tensor:
        history = pad(tokens, (2, 0), value=c.END_OF_TEXT)
        last = history[:, 1:-1]
        before = history[:, :-2].masked_fill(last == c.END_OF_TEXT, c.END_OF_TEXT)
        pair = (tokens * c.NGRAM_MULTIPLIERS[0]) ^ (last * c.NGRAM_MULTIPLIERS[1])
        triple = pair ^ (before * c.NGRAM_MULTIPLIERS[2])
        heads = zip((pair, pair, triple, triple), c.NGRAM_ROWS, c.NGRAM_OFFSETS, strict=True)
        return torch.stack([offset + hashed % rows for hashed, rows, offset in heads], -1)

    def forward(self, streams: Tensor, tokens: Tensor) -> Tensor:
        found = embedding(self.rows(tokens), self.per_layer_token_embd).flatten(2)
        keys = norm(split_last(linear(found, self.ple_key), c.WIDTH), self.ple_norm_key)
        match = (keys * norm(streams, self.ple_norm_query)).sum(-1, True) / math.sqrt(c.WIDTH)
        gates = (match.sign() * match.abs().clamp(min=1e-6).sqrt()).sigmoid()
        values = gates * linear(found, self.ple_value)[:, :, None]  # [B, T, C, D]
        normed = norm(values, self.ple_norm_conv).flatten(2)
        recent = causal_conv(normed, self.ple_conv1d, dilation=len(c.NGRAM_MULTIPLIERS))
        return streams + values + split_last(silu(recent), c.WIDTH)


class DeltaNet(nn.Module):
    """The recurrence unrolled: what each position writes to the state solves a linear system."""

    def __init__(self) -> None:
        super().__init__()
        channels = (2 * c.DELTA_KEY_HEADS + c.DELTA_HEADS) * c.DELTA_WIDTH
        self.attn_qkv = matrix(channels, c.WIDTH)
        self.attn_gate = matrix(c.DELTA_HEADS * c.DELTA_WIDTH, c.WIDTH)
        self.ssm_conv1d = matrix(channels, c.CONV_TAPS)
        self.ssm_alpha = matrix(c.DELTA_HEADS, c.WIDTH)
        self.ssm_beta = matrix(c.DELTA_HEADS, c.WIDTH)
        self.ssm_a_log = nn.Parameter(torch.zeros(c.DELTA_HEADS))
        self.ssm_dt = nn.Parameter(torch.linspace(-4, -1, c.DELTA_HEADS))
        self.ssm_norm = gain(c.DELTA_WIDTH)
        self.ssm_out = matrix(c.WIDTH, c.DELTA_HEADS * c.DELTA_WIDTH, scale=0.5)

    def forward(self, x: Tensor, _: Pass) -> Tensor:
        mixed = silu(causal_conv(linear(x, self.attn_qkv), self.ssm_conv1d))
        qk, v = split_heads(mixed, c.DELTA_WIDTH).tensor_split([2 * c.DELTA_KEY_HEADS], 1)
        qk = qk * (qk.square().sum(-1, True) + c.EPSILON).rsqrt()
        q, k = (part.repeat(1, c.DELTA_HEADS // c.DELTA_KEY_HEADS, 1, 1) for part in qk.chunk(2, 1))
        beta = split_heads(linear(x, self.ssm_beta).sigmoid(), 1)
        rate = self.ssm_a_log.exp() * softplus(linear(x, self.ssm_alpha) + self.ssm_dt)
        forgotten = rate.mT.cumsum(-1)[..., None]  # [B, H, T, 1]
        decay = (forgotten.mT - forgotten).tril().exp().tril()  # [B, H, to, from]

        written = solve_unit_lower(((beta * k) @ k.mT * decay).tril(-1), beta * v)
        read = (q @ k.mT * decay) @ written / math.sqrt(c.DELTA_WIDTH)
        gated = join_heads(norm(read, self.ssm_norm)) * linear(x, self.attn_gate).sigmoid()
        return linear(gated, self.ssm_out)


class Indexer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.q_proj = matrix(c.INDEX_HEADS * c.INDEX_WIDTH, c.WIDTH)
        self.k_proj = matrix(c.INDEX_WIDTH, c.WIDTH)
        self.q_norm = gain(c.INDEX_WIDTH)
        self.k_norm = gain(c.INDEX_WIDTH)

    def forward(self, x: Tensor, scores: Tensor, run: Pass) -> Tensor:
        """Which positions each position may not see: [B, T, T], for T a multiple of the block."""
        pooled = split_last(linear(x, self.k_proj).mT, c.BLOCK).mean(-1).mT[:, None]
        keys = rope(norm(pooled, self.k_norm), run.positions[:, :: c.BLOCK])
        queries = norm(split_heads(linear(x, self.q_proj), c.INDEX_WIDTH), self.q_norm)
        merit = (rope(queries, run.positions) @ keys.mT).relu().sum(1) / math.sqrt(c.INDEX_WIDTH)
        index = torch.arange(x.shape[1], device=x.device)
        unfinished = index[:: c.BLOCK] + c.BLOCK - 1 > index[:, None]  # [T, blocks]
        merit = merit.masked_fill(unfinished, -1e4)

        # A choice has no gradient, so the indexer learns to predict where dense attention looks.
        future = index > index[:, None]
        dense = scores.masked_fill(future, -math.inf).softmax(-1).mean(1)
        wanted = split_last(dense, c.BLOCK).sum(-1).masked_fill(unfinished, 0)
        run.index_losses.append(-(wanted * merit.log_softmax(-1)).sum(-1).mean())

        kept = choose(merit, c.BLOCKS_KEPT, self.training) | unfinished
        return ~kept[..., index // c.BLOCK] | future


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.indexer = Indexer()
        self.attn_q = matrix(2 * c.HEADS * c.HEAD_WIDTH, c.WIDTH)
        self.attn_k = matrix(c.KV_HEADS * c.HEAD_WIDTH, c.WIDTH)
        self.attn_v = matrix(c.KV_HEADS * c.HEAD_WIDTH, c.WIDTH)
        self.attn_q_norm = gain(c.HEAD_WIDTH)
        self.attn_k_norm = gain(c.HEAD_WIDTH)
        self.attn_output = matrix(c.WIDTH, c.HEADS * c.HEAD_WIDTH, scale=0.5)

    def forward(self, x: Tensor, run: Pass) -> Tensor:
        q, gates = split_heads(linear(x, self.attn_q), 2 * c.HEAD_WIDTH).chunk(2, -1)
        k, v = (split_heads(linear(x, w), c.HEAD_WIDTH) for w in (self.attn_k, self.attn_v))
        q = rope(norm(q, self.attn_q_norm), run.positions) / math.sqrt(c.HEAD_WIDTH)
        k = rope(norm(k, self.attn_k_norm), run.positions)
        k, v = (t[:, :, None].expand(-1, -1, c.HEADS // c.KV_HEADS, -1, -1) for t in (k, v))
        scores = q @ k.flatten(1, 2).mT  # [B, H, T, T]
        hidden = self.indexer(x.detach(), scores.detach(), run)
        read = scores.masked_fill(hidden[:, None], -math.inf).softmax(-1) @ v.flatten(1, 2)
        return linear(join_heads(read * gates.sigmoid()), self.attn_output)


class Experts(nn.Module):
    """Every expert runs on every token, as one product; those not chosen get no weight."""

    def __init__(self) -> None:
        super().__init__()
        self.ffn_gate_inp = matrix(c.EXPERTS, c.WIDTH)
        self.ffn_gate_exps = matrix(c.EXPERTS, c.EXPERT_WIDTH, c.WIDTH)
        self.ffn_up_exps = matrix(c.EXPERTS, c.EXPERT_WIDTH, c.WIDTH)
        self.ffn_down_exps = matrix(c.EXPERTS, c.WIDTH, c.EXPERT_WIDTH)
        self.ffn_gate_inp_shexp = matrix(1, c.WIDTH)
        self.ffn_gate_shexp = matrix(c.EXPERT_WIDTH, c.WIDTH)
        self.ffn_up_shexp = matrix(c.EXPERT_WIDTH, c.WIDTH)
        self.ffn_down_shexp = matrix(c.WIDTH, c.EXPERT_WIDTH)

    def forward(self, x: Tensor, run: Pass) -> Tensor:
        logits = linear(x, self.ffn_gate_inp)
        chosen = choose(logits, c.EXPERTS_USED, self.training)
        weights = logits.masked_fill(~chosen, -math.inf).softmax(-1)
        load = chosen.float().mean((0, 1)) * c.EXPERTS / c.EXPERTS_USED
        run.balance_losses.append((load * logits.softmax(-1).mean((0, 1))).sum())

        gate, up = (linear(x, w.flatten(0, 1)) for w in (self.ffn_gate_exps, self.ffn_up_exps))
        hidden = split_last(silu(gate) * up, c.EXPERT_WIDTH) * weights[..., None]
        routed = hidden.flatten(2) @ self.ffn_down_exps.mT.flatten(0, 1)
        shared = silu(linear(x, self.ffn_gate_shexp)) * linear(x, self.ffn_up_shexp)
        shared = shared * linear(x, self.ffn_gate_inp_shexp).sigmoid()
        return routed + linear(shared, self.ffn_down_shexp)
