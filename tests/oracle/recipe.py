"""The loop that the language-model examples train with, in PyTorch."""

import math
from collections.abc import Callable
from pathlib import Path

import torch


def validation_loss_after_training(
    model: torch.nn.Module,
    loss_of: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    text: Path,
    *,
    steps: int,
    batch: int,
    context: int,
    lr: float,
    weight_decay: float,
) -> float:
    device = next(model.parameters()).device
    tokens = torch.tensor(list(text.read_bytes()), device=device)
    split = len(tokens) * 9 // 10
    training, validation = tokens[:split].unfold(0, context + 1, 1), tokens[split:].unfold(0, context + 1, context)
    warmup = steps // 20

    def factor(step: int) -> float:
        if step < warmup:
            return (step + 1) / warmup
        return 0.1 + 0.9 * (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2

    groups = [
        {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": weight_decay},
        {"params": [p for p in model.parameters() if p.dim() <= 1], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=lr, betas=(0.9, 0.99), fused=True)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
    for chosen in torch.randperm(len(training), device=device)[: steps * batch].view(steps, batch):
        windows = training[chosen]
        optimizer.zero_grad()
        loss_of(windows[:, :-1], windows[:, 1:]).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        scheduler.step()
    model.eval()
    with torch.no_grad():
        total = sum(len(part) * loss_of(part[:, :-1], part[:, 1:]).item() for part in validation.split(batch))
    return total / len(validation)
