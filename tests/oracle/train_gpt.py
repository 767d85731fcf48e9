"""The default recipe of `gpt2 train TEXT OUT --precision bf16` in PyTorch on CUDA. Prints the last validation loss.

usage: python3 train_gpt.py TEXT [SEED]
"""

import math
import sys
from pathlib import Path

import torch
from torch.nn import functional
from transformers import GPT2Config, GPT2LMHeadModel

STEPS, WARMUP, BATCH, CONTEXT = 2000, 100, 64, 128


def factor(step: int) -> float:
    if step < WARMUP:
        return (step + 1) / WARMUP
    return 0.1 + 0.9 * (1 + math.cos(math.pi * (step - WARMUP) / (STEPS - WARMUP))) / 2


def main() -> None:
    torch.manual_seed(int(sys.argv[2]) if len(sys.argv) > 2 else 0)
    tokens = torch.tensor(list(Path(sys.argv[1]).read_bytes()), device="cuda")
    split = len(tokens) * 9 // 10
    training, validation = tokens[:split].unfold(0, CONTEXT + 1, 1), tokens[split:].unfold(0, CONTEXT + 1, CONTEXT)
    model = GPT2LMHeadModel(GPT2Config(vocab_size=256, n_positions=CONTEXT, n_embd=256, n_layer=4, n_head=4)).cuda()

    def loss_of(windows: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cuda", torch.bfloat16):
            logits = model(windows[:, :-1], use_cache=False).logits
            return functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())

    groups = [
        {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.dim() <= 1], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=1e-3, betas=(0.9, 0.99), fused=True)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
    for batch in torch.randperm(len(training), device="cuda")[: STEPS * BATCH].view(STEPS, BATCH):
        optimizer.zero_grad()
        loss_of(training[batch]).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        scheduler.step()
    model.eval()
    with torch.no_grad():
        print(f"val_loss {loss_of(validation).item():.4f}")


if __name__ == "__main__":
    main()
