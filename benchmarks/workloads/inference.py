"""The twins of inference.cpp."""

import torch
from torch import nn
from torch.nn import functional

from results import Time
from torch_step import Step
from torch_twin import Run, twin

WIDTH = 768
HEAD_WIDTH = 64


class BertLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.first, self.second = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, x: torch.Tensor, visible: torch.Tensor) -> torch.Tensor:
        q, k, v = (
            layer(x).unflatten(2, (-1, HEAD_WIDTH)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        mixed = functional.scaled_dot_product_attention(q, k, v, visible)
        x = self.first(x + self.out(mixed.transpose(1, 2).flatten(2)))
        return self.second(x + self.down(functional.gelu(self.up(x))))


class Bert(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.positions, self.types = (nn.Embedding(rows, WIDTH) for rows in (1000, 512, 2))
        self.norm = nn.LayerNorm(WIDTH)
        self.layers = nn.ModuleList(BertLayer() for _ in range(12))

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        x = self.words(ids) + self.types(torch.zeros_like(ids)) + self.positions(torch.arange(ids.size(1)))
        x = self.norm(x)
        visible = (mask != 0)[:, None, None]
        for layer in self.layers:
            x = layer(x, visible)
        return x


def infer(run: Run, model: nn.Module) -> list[Time]:
    step = Step(run, model)
    return step.infer(lambda: model(*step.batch).float().square().mean())


@twin("serve_resnet_f32", "serve_resnet_bf16", cpu_modes=["eager, NHWC"])
def resnet50(run: Run, _batch: int, _width: int) -> list[Time]:
    import torchvision

    return infer(run, torchvision.models.resnet50())


@twin("serve_bert_f32", "serve_bert_bf16", cpu_modes=["eager"])
def bert(run: Run, _batch: int, _tokens: int) -> list[Time]:
    return infer(run, Bert())
