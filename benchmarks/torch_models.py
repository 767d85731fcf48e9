"""The examples' models in PyTorch, with their parameters' names."""

import torch
from torch import nn
from torch.nn import functional


class SmallCnn(nn.Module):
    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, width, 3, padding=1)
        self.conv2 = nn.Conv2d(width, 2 * width, 3, stride=2, padding=1)
        self.hidden = nn.Linear(2 * width * 7 * 7, 4 * width)
        self.out = nn.Linear(4 * width, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.conv1(x).relu_()
        x = functional.max_pool2d(self.conv2(x).relu_(), 2)
        return self.out(self.hidden(x.flatten(1)).relu_())


class CausalAttention(nn.Module):
    """It copies less than `nn.MultiheadAttention`."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.in_proj_weight = nn.Parameter(torch.empty(3 * width, width))
        self.in_proj_bias = nn.Parameter(torch.empty(3 * width))
        self.out_proj = nn.Linear(width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        batch, length, width = x.shape
        packed = functional.linear(x, self.in_proj_weight, self.in_proj_bias)
        heads = [part.view(batch, length, self.heads, -1).transpose(1, 2) for part in packed.split(width, 2)]
        mixed = functional.scaled_dot_product_attention(*heads, is_causal=True)
        return self.out_proj(mixed.transpose(1, 2).reshape(batch, length, width))


class GptBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.ln_1 = nn.LayerNorm(width)
        self.attn = CausalAttention(width, heads)
        self.ln_2 = nn.LayerNorm(width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x + self.attn(self.ln_1(x))
        hidden = functional.gelu(self.up(self.ln_2(x)), approximate="tanh")
        return x + self.down(hidden)


class Gpt(nn.Module):
    """It takes sequences of exactly `context` tokens."""

    def __init__(self, vocabulary: int, context: int, width: int, layers: int, heads: int) -> None:
        super().__init__()
        self.wte = nn.Embedding(vocabulary, width)
        self.wpe = nn.Embedding(context, width)
        self.h = nn.Sequential(*[GptBlock(width, heads) for _ in range(layers)])
        self.ln_f = nn.LayerNorm(width)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        features = self.ln_f(self.h(self.wte(tokens) + self.wpe.weight))
        return functional.linear(features, self.wte.weight)
