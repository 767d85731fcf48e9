"""The twins of zoo_images.cpp."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from workloads.zoo import mlp, register, several


def norm_conv(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.GroupNorm(8, inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, padding=1))


class TimedBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first, self.second = norm_conv(inputs, outputs), norm_conv(outputs, outputs)
        self.time, self.skip = nn.Linear(128, outputs), nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        return self.second(self.first(x) + self.time(t)[:, :, None, None]) + self.skip(x)


class UNet(nn.Module):
    def __init__(self, *_: int) -> None:
        super().__init__()
        self.time, self.stem = mlp(nn.SiLU, 64, 128, 128), nn.Conv2d(3, 64, 3, padding=1)
        self.down = nn.ModuleList([TimedBlock(64, 64), TimedBlock(64, 128), TimedBlock(128, 256)])
        self.middle = TimedBlock(256, 256)
        self.up = nn.ModuleList([TimedBlock(512, 128), TimedBlock(256, 64), TimedBlock(128, 64)])
        self.head = norm_conv(64, 3)

    def forward(self, noisy: Tensor, steps: Tensor, noise: Tensor) -> Tensor:
        angles = steps[:, None] * torch.exp(torch.arange(32, device=steps.device) * -0.3)
        t = self.time(torch.cat([angles.sin(), angles.cos()], 1))
        x, skips = self.stem(noisy), []
        for block in self.down:
            skips.append(block(x, t))
            x = functional.avg_pool2d(skips[-1], 2)
        x = self.middle(x, t)
        for block in self.up:
            x = block(torch.cat([functional.interpolate(x, scale_factor=2.0), skips.pop()], 1), t)
        return functional.mse_loss(self.head(x), noise)


def conv_norm(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class MobileBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int) -> None:
        super().__init__()
        wide = 4 * inputs
        self.widen, self.depthwise = conv_norm(inputs, wide, 1), conv_norm(wide, wide, kernel, stride, wide)
        self.gate, self.project = mlp(nn.ReLU, wide, inputs, wide), conv_norm(wide, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        y = functional.hardswish(self.depthwise(functional.hardswish(self.widen(x))))
        y = self.project(y * self.gate(y.mean((2, 3))).sigmoid()[:, :, None, None])
        return x + y if y.shape == x.shape else y


class MobileNet(nn.Module):
    def __init__(self, *_: int) -> None:
        super().__init__()
        self.stem, self.head = conv_norm(3, 16, 3, 2), nn.Linear(160, 1000)
        self.blocks = nn.Sequential()
        for inputs, outputs, kernel in (16, 24, 3), (24, 40, 5), (40, 80, 3), (80, 160, 5):
            self.blocks.append(MobileBlock(inputs, outputs, kernel, 2))
            self.blocks.append(MobileBlock(outputs, outputs, kernel, 1))

    def forward(self, photos: Tensor, labels: Tensor) -> Tensor:
        x = self.blocks(functional.hardswish(self.stem(photos)))
        return functional.cross_entropy(self.head(x.mean((2, 3))), labels)


class ConvNextBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.depthwise, self.norm = nn.Conv2d(width, width, 7, padding=3, groups=width), nn.LayerNorm(width)
        self.mix, self.scale = mlp(nn.GELU, width, 4 * width, width), nn.Parameter(torch.empty(width))

    def forward(self, x: Tensor) -> Tensor:
        y = self.scale * self.mix(self.norm(self.depthwise(x).permute(0, 2, 3, 1)))
        return x + y.permute(0, 3, 1, 2)


class ConvNext(nn.Module):
    def __init__(self, *_: int) -> None:
        super().__init__()
        self.body, self.head = nn.Sequential(), nn.Sequential(nn.LayerNorm(384), nn.Linear(384, 1000))
        for inputs, width, stride in (3, 96, 4), (96, 192, 2), (192, 384, 2):
            self.body.extend(
                [nn.Conv2d(inputs, width, stride, stride), ConvNextBlock(width), ConvNextBlock(width)]
            )

    def forward(self, photos: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(self.head(self.body(photos).mean((2, 3))), labels)


class VisionTransformer(nn.Module):
    def __init__(self, *_: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, 384, 16, 16)
        self.token, self.positions = (
            nn.Parameter(torch.empty(1, 1, 384)),
            nn.Parameter(torch.empty(1025, 384)),
        )
        self.blocks = several(
            6, lambda: nn.TransformerEncoderLayer(384, 6, 1536, 0, "gelu", batch_first=True, norm_first=True)
        )
        self.head = nn.Sequential(nn.LayerNorm(384), nn.Linear(384, 1000))

    def forward(self, photos: Tensor, labels: Tensor) -> Tensor:
        x = torch.cat([self.token.expand(len(photos), 1, -1), self.patches(photos).flatten(2).mT], 1)
        x = x + self.positions[: x.size(1)]
        for block in self.blocks:
            x = block(x)
        return functional.cross_entropy(self.head(x[:, 0]), labels)


class Detector(nn.Module):
    def __init__(self, *_: int) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(nn.Conv2d(inputs, 128, 1) for inputs in (64, 128, 256))
        self.tower = nn.Sequential()
        while len(self.tower) < 6:
            self.tower.extend([nn.Conv2d(128, 128, 3, padding=1), nn.GroupNorm(32, 128), nn.ReLU()])
        self.scores, self.boxes = nn.Conv2d(128, 80, 3, padding=1), nn.Conv2d(128, 4, 3, padding=1)

    def forward(
        self, fine: Tensor, medium: Tensor, coarse: Tensor, labels: Tensor, targets: Tensor
    ) -> Tensor:
        top = self.lateral[2](coarse)
        middle = self.lateral[1](medium) + functional.interpolate(top, scale_factor=2.0)
        bottom = self.lateral[0](fine) + functional.interpolate(middle, scale_factor=2.0)
        features = [self.tower(level) for level in (bottom, middle, top)]
        logits = torch.cat([self.scores(x).flatten(2).mT for x in features], 1).float()
        boxes = torch.cat([self.boxes(x).flatten(2).mT for x in features], 1)
        hot = (labels[..., None] == torch.arange(80, device=labels.device)).float()
        entropy = functional.binary_cross_entropy_with_logits(logits, hot, reduction="none")
        focal = (hot - logits.sigmoid()).square() * entropy
        is_object = (labels < 80)[..., None]
        return (focal.sum() + ((boxes - targets).abs() * is_object).sum()) / is_object.sum()


class WaveNet(nn.Module):
    def __init__(self, *_: int) -> None:
        super().__init__()
        self.stem, self.head = nn.Conv1d(1, 64, 1), nn.Conv1d(64, 256, 1)
        self.dilated = nn.ModuleList(nn.Conv1d(64, 128, 3, dilation=1 << layer) for layer in range(8))
        self.mix = several(8, lambda: nn.Conv1d(64, 128, 1))

    def forward(self, wave: Tensor, following: Tensor) -> Tensor:
        x, skips = self.stem(wave), 0
        for layer in range(8):
            value, gate = self.dilated[layer](functional.pad(x, (2 << layer, 0))).chunk(2, 1)
            residual, skip = self.mix[layer](value.tanh() * gate.sigmoid()).chunk(2, 1)
            x, skips = x + residual, skips + skip
        return functional.cross_entropy(self.head(functional.relu(skips)), following)


register("unet", UNet, "NHWC")
register("mobilenet", MobileNet, "NHWC")
register("convnext", ConvNext, "NHWC")
register("vit", VisionTransformer, "NHWC")
register("detector", Detector, "NHWC")
register("wavenet", WaveNet)
