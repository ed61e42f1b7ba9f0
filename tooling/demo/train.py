"""Trains the demo model on the prepared chats, for a fixed time."""

import argparse
import json
import random
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from config import TURN_START, WORK
from layers import Pass
from model import Model

LENGTH = 256
PEAK_RATE = 5e-3
UNSCORED = -100
LOSS_WEIGHTS = {"answer": 1, "draft": 0.3, "second draft": 0.1, "indexer": 0.05, "balance": 0.03}


class Chats:
    """Random conversations, cut to one length. Only the assistant's tokens are scored."""

    def __init__(self, path: Path) -> None:
        corpus = json.loads(path.read_text())
        self.systems: list[list[int]] = corpus["systems"]
        self.turns: list[list[list[int]]] = corpus["turns"]

    def draw(self) -> list[list[int]]:
        tokens = list(random.choice(self.systems)) if random.random() < 0.35 else []
        targets = [UNSCORED] * len(tokens)
        while len(tokens) <= LENGTH:
            question, answer = random.choice(self.turns)
            tokens += question + answer
            targets += [UNSCORED] * len(question) + answer
        return [tokens[:LENGTH], targets[1 : LENGTH + 1]]

    def batch(self, size: int) -> Tensor:
        return torch.from_numpy(np.array([self.draw() for _ in range(size)]))  # [B, 2, T]


class Optimiser:
    """Muon (momentum, orthogonalised) for the hidden matrices and Adam for the rest."""

    def __init__(self, model: Model) -> None:
        self.rate = torch.zeros((), device=model.output.device)
        by_shape: dict[torch.Size, list[nn.Parameter]] = defaultdict(list)
        rest: list[nn.Parameter] = []
        for name, weight in model.named_parameters():
            hidden = name != "output" and not name.endswith("token_embd")
            is_matrix = weight.ndim > 1 and min(weight.shape[-2:]) >= 32
            (by_shape[weight.shape] if hidden and is_matrix else rest).append(weight)
        self.groups = [(g, g[0].new_zeros(len(g), *shape)) for shape, g in by_shape.items()]
        self.adam = torch.optim.Adam(
            rest, self.rate, betas=(0.9, 0.98), fused=True, capturable=self.rate.is_cuda
        )

    @staticmethod
    def orthogonalise(x: Tensor) -> Tensor:
        if x.shape[-2] > x.shape[-1]:
            return Optimiser.orthogonalise(x.mT).mT
        x = x * (x.square().sum((-2, -1), keepdim=True) + 1e-20).rsqrt()
        for _ in range(5):  # Newton-Schulz, with Muon's published coefficients
            gram = x @ x.mT
            x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
        return x

    def step(self) -> None:
        self.adam.step()
        for weights, momentum in self.groups:
            gradient = torch.stack([w.grad for w in weights if w.grad is not None])
            momentum.lerp_(gradient, 0.05)
            size = 0.2 * max(gradient.shape[-2:]) ** 0.5  # that of a typical Adam update
            updates = self.orthogonalise(gradient.lerp(momentum, 0.95)) * size
            for weight, update in zip(weights, updates, strict=True):
                weight.data.addcmul_(update.add(weight.data, alpha=0.05), self.rate, value=-1)


def losses(model: Model, batch: Tensor) -> list[Tensor]:
    """In the order of LOSS_WEIGHTS."""
    tokens, targets = batch.unbind(1)
    # Positions leap before some messages, so that attention meets long distances in short rows.
    leaps = (tokens == TURN_START) & (torch.rand_like(tokens.float()) < 0.1)
    distances = (13 * torch.rand_like(tokens.float())).exp2().floor()
    run = Pass((1 + leaps * distances).cumsum(1) - 1)
    logits, streams = model.forward(tokens, run)
    first, streams = model.draft(tokens, streams, run)
    second, _ = model.draft(tokens, streams, run)
    return [
        *(cross_entropy(x.flatten(0, 1), targets.flatten()) for x in (logits, first, second)),
        *(torch.stack(x).mean() for x in (run.index_losses, run.balance_losses)),
    ]


def as_cuda_graph(step: Callable[[], None]) -> Callable[[], None]:
    """A step is thousands of tiny kernels: launched one by one, they leave the GPU idle."""
    stream = torch.cuda.Stream()  # type: ignore[no-untyped-call, unused-ignore]
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    try:
        with torch.cuda.graph(graph, stream=stream):
            step()
    except RuntimeError as error:
        print(f"Training without a CUDA graph: {error}")
        return step
    return graph.replay


def train(model: Model, chats: Chats, batch_size: int, seconds: float) -> None:
    device = model.output.device
    optimiser = Optimiser(model)
    batch = chats.batch(batch_size).to(device)
    weights = torch.tensor(list(LOSS_WEIGHTS.values()), device=device)
    latest = torch.zeros_like(weights)

    def step() -> None:
        model.zero_grad()
        parts = torch.stack(losses(model, batch))
        torch.autograd.backward((parts * weights).sum())
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        latest.copy_(parts.detach())

    advance = as_cuda_graph(step) if batch.is_cuda else step
    start, steps, reports = time.monotonic(), 0, 0
    while (progress := (time.monotonic() - start) / seconds) < 1:
        batch.copy_(chats.batch(batch_size))
        optimiser.rate.fill_(PEAK_RATE * min(progress / 0.02, 1, (1 - progress) / 0.7))
        advance()
        steps += 1
        if progress * 25 >= reports:
            reports += 1
            named = zip(LOSS_WEIGHTS, latest.tolist(), strict=True)
            print(f"step {steps}:", ", ".join(f"{k} {v:.4f}" for k, v in named), flush=True)
    print(f"{steps} steps, {steps * batch_size * LENGTH:,} tokens")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--out", type=Path, default=WORK / "weights.pt")
    args = parser.parse_args()

    random.seed(0)
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("high")
    model = Model().to("cuda" if torch.cuda.is_available() else "cpu")
    try:
        train(model, Chats(WORK / "corpus.json"), args.batch, args.seconds)
    finally:
        torch.save({name: w.half().cpu() for name, w in model.state_dict().items()}, args.out)


if __name__ == "__main__":
    main()
