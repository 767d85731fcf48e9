"""The twins of zoo_points.cpp."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from workloads.zoo import mlp, register, several


class FeatureGrid(nn.Module):
    def __init__(self, *_: int) -> None:
        super().__init__()
        self.tables, self.head = several(8, lambda: nn.Embedding(1 << 16, 4)), mlp(nn.ReLU, 32, 64, 64, 3)

    def forward(self, points: Tensor, colours: Tensor) -> Tensor:
        features = []
        for level, table in enumerate(self.tables):
            scaled = points * (16 << level)
            x, y = scaled.floor().long().unbind(1)
            u, v = (scaled - scaled.floor()).split(1, 1)
            a, b, c, d = (
                table(((x + i) ^ ((y + j) * 2654435761)) % (1 << 16)) for j in (0, 1) for i in (0, 1)
            )
            features.append((a * (1 - u) + b * u) * (1 - v) + (c * (1 - u) + d * u) * v)
        return functional.mse_loss(self.head(torch.cat(features, 1)), colours)


class GraphNetwork(nn.Module):
    def __init__(self, *_: int) -> None:
        super().__init__()
        self.messages, self.updates = (several(3, lambda: nn.Linear(128, 128)) for _ in range(2))
        self.head = nn.Linear(128, 40)

    def forward(self, x: Tensor, source: Tensor, target: Tensor, weights: Tensor, labels: Tensor) -> Tensor:
        for message, update in zip(self.messages, self.updates, strict=True):
            sent = message(x).index_select(0, source) * weights[:, None]
            x = functional.relu(update(x) + sent.new_zeros(x.shape).index_add(0, target, sent))
        return functional.cross_entropy(self.head(x), labels)


class Recommender(nn.Module):
    def __init__(self, _batch: int, rows: int) -> None:
        super().__init__()
        self.tables = several(8, lambda: nn.Embedding(rows, 64))
        self.bottom, self.top = mlp(nn.ReLU, 13, 256, 64), mlp(nn.ReLU, 64 + 81, 512, 256, 1)

    def forward(self, numbers: Tensor, bags: Tensor, clicks: Tensor) -> Tensor:
        fields = [self.bottom(numbers), *(table(bags[:, i]).mean(1) for i, table in enumerate(self.tables))]
        stacked = torch.stack(fields, 1)
        logits = self.top(torch.cat([fields[0], (stacked @ stacked.mT).flatten(1)], 1))
        return functional.binary_cross_entropy_with_logits(logits.squeeze(1), clicks)


class PointNetwork(nn.Module):
    def __init__(self, *_: int) -> None:
        super().__init__()
        self.edges = nn.ModuleList([mlp(nn.ReLU, 6, 64, 64), mlp(nn.ReLU, 128, 128, 128)])
        self.lift, self.head = nn.Sequential(nn.Linear(128, 512), nn.ReLU()), mlp(nn.ReLU, 512, 256, 40)

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        batch, count, _ = x.shape
        distances = (x[:, :, None] - x[:, None]).square().sum(3)
        firsts = torch.arange(batch, device=x.device)[:, None, None] * count
        nearest = distances.topk(16, 2, largest=False).indices + firsts
        for edge in self.edges:
            others = x.flatten(0, 1).index_select(0, nearest.flatten()).reshape(batch, count, 16, -1)
            own = x[:, :, None].expand_as(others)
            x = edge(torch.cat([others - own, own], 3)).amax(2)
        return functional.cross_entropy(self.head(self.lift(x).amax(1)), labels)


class Policy(nn.Module):
    def __init__(self, *_: int) -> None:
        super().__init__()
        self.actor, self.critic = mlp(nn.Tanh, 48, 256, 256, 12), mlp(nn.Tanh, 48, 256, 256, 1)
        self.log_std = nn.Parameter(torch.empty(12))

    def forward(self, states: Tensor, actions: Tensor, old_log_p: Tensor, returns: Tensor) -> Tensor:
        log_p = (-0.5 * ((actions - self.actor(states)) / self.log_std.exp()).square() - self.log_std).sum(1)
        values = self.critic(states).squeeze(1)
        advantages, ratio = returns - values.detach(), (log_p - old_log_p).exp()
        gain = torch.minimum(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages)
        return (values - returns).square().mean() - gain.mean()


class Potential(nn.Module):
    def __init__(self, *_: int) -> None:
        super().__init__()
        self.filter, self.readout = mlp(nn.SiLU, 32, 64, 64), mlp(nn.SiLU, 64, 64, 1)

    def forward(self, atoms: Tensor, forces: Tensor) -> Tensor:
        x = atoms.detach().requires_grad_()
        distances = ((x[:, :, None] - x[:, None]).square().sum(3, keepdim=True) + 0.01).sqrt()
        basis = torch.exp(-4 * (distances - torch.arange(32, device=x.device) * 0.15).square())
        energy = self.readout(self.filter(basis).sum(2)).sum()
        return functional.mse_loss(-torch.autograd.grad(energy, x, create_graph=True)[0], forces)


register("feature_grid", FeatureGrid)
register("graph", GraphNetwork)
register("recommender", Recommender)
register("point_cloud", PointNetwork)
register("policy", Policy)
# `torch.compile` cannot differentiate twice.
register("forces", Potential, compiles=False)
