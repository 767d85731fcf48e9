"""PyTorch's side of compare_models.py: runs a model from the weights and the batch that kiln_workload wrote.

usage: python3 torch_workload.py NAME WIDTH FOLDER DEVICE MODE
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch.nn import functional
from torch_models import Gpt, SmallCnn
from torch_timing import Call, as_graph, compiled, device_for, do_nothing, median_seconds

COMPARED_LOSSES = 3
GENERATED_TOKENS = 256


def build(name: str, width: int, folder: Path) -> torch.nn.Module:
    if name == "cnn":
        return SmallCnn(width)
    if name == "small_gpt":
        return Gpt(256, 128, width, 4, width // 32)
    if name == "gpt2":
        return Gpt(50304, 1024, width, 12, width // 64)
    if name == "generation":
        from transformers import GPT2LMHeadModel

        return GPT2LMHeadModel.from_pretrained(folder)
    import torchvision

    return torchvision.models.get_model(name.removesuffix("_inference"))


def training_step(
    model: torch.nn.Module, loss_of: Callable[[], torch.Tensor], is_graphed: bool
) -> Callable[[], torch.Tensor]:
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True, capturable=is_graphed)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        loss = loss_of()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def main() -> None:
    name, width, folder, device_name, mode = sys.argv[1:]
    device = device_for(device_name)
    on_gpu = device.type == "cuda"
    if on_gpu:
        torch.cuda.set_device(device.index or 0)
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = name == "cnn"
    uses_half = on_gpu and name in ("gpt2", "resnet50", "generation")
    half = torch.float16 if device_name.startswith("vulkan") else torch.bfloat16

    weights = load_file(Path(folder) / "workload.safetensors")
    x, y = weights.pop("inputs").to(device), weights.pop("targets").to(device).flatten()
    model = build(name, int(width), Path(folder))
    if weights:
        model.load_state_dict(weights)
    model.to(device)
    if "NHWC" in mode:
        model.to(memory_format=torch.channels_last)
        x = x.to(memory_format=torch.channels_last)

    def forward() -> torch.Tensor:
        with torch.autocast(device.type, half, enabled=uses_half, cache_enabled=False):
            logits = model(x).logits if name == "generation" else model(x)
            return functional.cross_entropy(logits.flatten(0, -2), y)

    step = compiled(forward) if "compiled" in mode else forward
    is_training = name not in ("generation", "resnet18_inference")
    if is_training:
        step = training_step(model, step, "graphed" in mode)
    else:
        model.eval().to(half if uses_half else torch.float32)

    def generate() -> None:
        token, cache = x.new_zeros(1, 1), None
        for _ in range(GENERATED_TOKENS):
            output = model(token, past_key_values=cache, use_cache=True)
            token, cache = output.logits.argmax(-1), output.past_key_values

    with torch.inference_mode(not is_training):
        losses = [step().item() for _ in range(COMPARED_LOSSES)]
        if on_gpu:
            torch.cuda.reset_peak_memory_stats()  # As on Kiln's side, tuning does not count.
        timed: Call = generate if name == "generation" else as_graph(step) if "graphed" in mode else step
        seconds = median_seconds(timed, torch.cuda.synchronize if on_gpu else do_nothing)
    print(json.dumps({"losses": losses, "seconds": seconds, "bytes": torch.cuda.max_memory_allocated() if on_gpu else 0}))


if __name__ == "__main__":
    main()
