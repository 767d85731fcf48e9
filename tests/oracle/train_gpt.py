"""The default recipe of `gpt2 train TEXT OUT --precision bf16` in PyTorch on CUDA. Prints the last validation loss.

usage: python3 train_gpt.py TEXT [SEED]
"""

import sys
from pathlib import Path

import torch
from recipe import validation_loss_after_training
from torch.nn import functional
from transformers import GPT2Config, GPT2LMHeadModel


def main() -> None:
    torch.manual_seed(int(sys.argv[2]) if len(sys.argv) > 2 else 0)
    model = GPT2LMHeadModel(GPT2Config(vocab_size=256, n_positions=128, n_embd=256, n_layer=4, n_head=4)).cuda()

    def loss_of(tokens: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cuda", torch.bfloat16):
            return functional.cross_entropy(model(tokens, use_cache=False).logits.flatten(0, 1), targets.flatten())

    loss = validation_loss_after_training(
        model, loss_of, Path(sys.argv[1]), steps=2000, batch=64, context=128, lr=1e-3, weight_decay=0.1
    )
    print(f"val_loss {loss:.4f}")


if __name__ == "__main__":
    main()
