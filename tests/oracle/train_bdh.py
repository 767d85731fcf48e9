"""`bdh train SETTINGS TEXT OUT` in PyTorch, on CUDA if it is there. Prints the last validation loss.

usage: python3 train_bdh.py SETTINGS TEXT
The settings must have all the keys of the shipped file, and a rollout of 1.
"""

import sys
import tomllib
from pathlib import Path

import torch
from recipe import validation_loss_after_training

sys.path.append(str(Path(__file__).resolve().parents[2] / "benchmarks"))
from torch_bdh import Bdh


def main() -> None:
    settings = tomllib.loads(Path(sys.argv[1]).read_text(encoding="utf-8-sig"))
    shape, training = settings["model"], settings["training"]
    if shape["rollout"] != 1:
        sys.exit("the PyTorch model has no rollout")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(training["seed"])
    sizes = (shape[key] for key in ("layers", "width", "heads", "multiplier"))
    model = Bdh(training["context"], *sizes, rotary=shape["positions"] == "rotary").to(device)
    model.dropout.p = shape["dropout"]
    half = {"f32": None, "bf16": torch.bfloat16, "f16": torch.float16}[training["precision"]]

    def loss_of(tokens: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device, half, enabled=half is not None):
            return model.loss(tokens, targets)

    recipe = {key: training[key] for key in ("steps", "batch", "context", "lr", "weight_decay")}
    print(f"val_loss {validation_loss_after_training(model, loss_of, Path(sys.argv[2]), **recipe):.4f}")


if __name__ == "__main__":
    main()
