"""The model of examples/bdh in PyTorch, with the recurrence in its quadratic form."""

import torch
from torch import nn
from torch.nn import functional


def norm(x: torch.Tensor) -> torch.Tensor:
    return functional.layer_norm(x, [x.size(-1)])


class Bdh(nn.Module):
    """It takes sequences of exactly `length` tokens."""

    def __init__(
        self, length: int, layers: int = 6, width: int = 256, heads: int = 4, multiplier: int = 4, rotary: bool = False
    ) -> None:
        super().__init__()
        neurons = multiplier * width // heads
        self.layers, self.rotary = layers, rotary
        self.embed = nn.Embedding(256, width)
        self.enc = nn.Parameter(torch.normal(0, 0.02, [heads, width, neurons]))
        self.enc_v = nn.Parameter(torch.normal(0, 0.02, [heads, width, neurons]))
        self.dec = nn.Parameter(torch.normal(0, 0.02, [heads * neurons, width]))
        self.head = nn.Parameter(torch.normal(0, 0.02, [width, 256]))
        self.dropout = nn.Dropout(0.1)

        times = torch.arange(float(length))
        rates = torch.zeros(1) if rotary else torch.exp2(-torch.arange(heads) / heads)
        weights = torch.exp(-rates.view(-1, 1, 1) * (times.view(-1, 1) - times).abs()).tril(-1)
        self.register_buffer("weights", weights, persistent=False)
        angles = torch.outer(times, 65536 ** -(torch.arange(0, neurons, 2) / neurons))
        self.register_buffer("turns", torch.polar(torch.ones_like(angles), angles), persistent=False)

    def turned(self, x: torch.Tensor) -> torch.Tensor:
        return torch.view_as_real(torch.view_as_complex(x.float().unflatten(-1, [-1, 2])) * self.turns).flatten(-2)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = norm(self.embed(tokens)).unsqueeze(1)
        for _ in range(self.layers):
            neurons = torch.matmul(x, self.enc).relu()
            query = self.turned(neurons) if self.rotary else neurons
            products = torch.matmul(query, query.transpose(2, 3))
            context = torch.matmul(products * self.weights.to(products.dtype), x)
            gated = self.dropout(neurons * torch.matmul(norm(context), self.enc_v).relu())
            x = norm(x + norm(torch.matmul(gated.transpose(1, 2).flatten(2), self.dec)).unsqueeze(1))
        return torch.matmul(x.squeeze(1), self.head)

    def loss(self, tokens: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(self(tokens).flatten(0, 1), targets.flatten())
