"""The twins of zoo_sequences.cpp."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from workloads.zoo import register, several

VOCABULARY, WIDTH = 8192, 512


def rms_norm() -> nn.RMSNorm:
    return nn.RMSNorm(WIDTH, torch.finfo(torch.float32).eps)


class LanguageModel(nn.Module):
    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.embed, self.body, self.head = nn.Embedding(VOCABULARY, WIDTH), body, nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens: Tensor, targets: Tensor, *more: Tensor) -> Tensor:
        logits = self.head(self.body(self.embed(tokens), *more))
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


class Stack(nn.Module):
    def __init__(self, block: Callable[[], nn.Module], count: int) -> None:
        super().__init__()
        self.blocks, self.norm = nn.Sequential(*several(count, block)), rms_norm()

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.blocks(x))


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(WIDTH, WIDTH, 2, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.lstm(x)[0]


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.blocks = several(
            4, lambda: nn.TransformerEncoderLayer(WIDTH, 8, activation="gelu", batch_first=True)
        )

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        is_padding = torch.arange(x.size(1), device=x.device) >= lengths[:, None]
        for block in self.blocks:
            x = block(x, src_key_padding_mask=is_padding)
        return x


def rotated(x: Tensor) -> Tensor:
    speeds = 10000 ** (torch.arange(32, device=x.device) / -32)
    angles = torch.arange(x.size(2), device=x.device)[:, None] * speeds
    a, b = x.chunk(2, -1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([a * cos - b * sin, a * sin + b * cos], -1).to(x.dtype)


class LlamaBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = rms_norm(), rms_norm()
        self.query, self.out = several(2, lambda: nn.Linear(WIDTH, WIDTH, bias=False))
        self.key, self.value = several(2, lambda: nn.Linear(WIDTH, 128, bias=False))
        self.gate, self.up = several(2, lambda: nn.Linear(WIDTH, 1408, bias=False))
        self.down = nn.Linear(1408, WIDTH, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        h = self.norm1(x)
        q, k, v = (
            layer(h).unflatten(2, (-1, 64)).transpose(1, 2) for layer in (self.query, self.key, self.value)
        )
        h = functional.scaled_dot_product_attention(
            rotated(q), rotated(k), v, is_causal=True, enable_gqa=True
        )
        x = x + self.out(h.transpose(1, 2).flatten(2))
        h = self.norm2(x)
        return x + self.down(functional.silu(self.gate(h)) * self.up(h))


class ExpertBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm, self.router = rms_norm(), nn.Linear(WIDTH, 8)
        self.up = nn.Parameter(torch.empty(8, WIDTH, 2 * WIDTH))
        self.down = nn.Parameter(torch.empty(8, 2 * WIDTH, WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        rows = self.norm(x).flatten(0, 1)
        weights, chosen = self.router(rows).softmax(1).T.topk(2 * len(rows) // 8)
        taken = rows.index_select(0, chosen.flatten()).reshape(8, -1, WIDTH)
        answers = functional.gelu(taken @ self.up) @ self.down * weights[..., None]
        return (
            x.flatten(0, 1).index_add(0, chosen.flatten(), answers.flatten(0, 1).to(x.dtype)).reshape(x.shape)
        )


class StateSpaceBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm, self.widen = rms_norm(), nn.Linear(WIDTH, 2 * WIDTH)
        self.step, self.select, self.out = (
            nn.Linear(WIDTH, WIDTH),
            nn.Linear(WIDTH, 8),
            nn.Linear(WIDTH, WIDTH),
        )
        self.conv = nn.Conv1d(WIDTH, WIDTH, 4, padding=3, groups=WIDTH)
        self.rates = nn.Parameter(torch.empty(WIDTH, 4))

    def forward(self, x: Tensor) -> Tensor:
        u, gate = self.widen(self.norm(x)).chunk(2, 2)
        u = functional.silu(self.conv(u.mT)[:, :, : x.size(1)].mT)
        delta = functional.softplus(self.step(u).float())
        into, out_of = self.select(u)[:, :, None].chunk(2, 3)
        decay = torch.exp(-delta.cumsum(1)[..., None] * self.rates)
        states = decay * ((delta * u)[..., None] * into / decay).cumsum(1)
        return x + self.out((states * out_of).sum(3) * functional.silu(gate))


register("lstm", lambda *_: LanguageModel(Recurrent()))
register("encoder", lambda *_: LanguageModel(Encoder()))
register("llama", lambda *_: LanguageModel(Stack(LlamaBlock, 4)))
register("experts", lambda *_: LanguageModel(Stack(ExpertBlock, 3)))
register("state_space", lambda *_: LanguageModel(Stack(StateSpaceBlock, 3)))
