"""Measures a whole model in PyTorch as model.cpp does in Kiln."""

from collections.abc import Callable

import torch

from results import Time
from torch_timing import as_graph, compiled, do_nothing, median_seconds
from torch_twin import Run

COMPARED_LOSSES = 3
DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
Loss = Callable[[], torch.Tensor]


class Step:
    """Gives a model the weights, the batch and the precision that Kiln's side wrote, in the run's layout."""

    def __init__(self, run: Run, model: torch.nn.Module) -> None:
        # Only whole models need this package.
        from safetensors.torch import load_file, safe_open

        self.run, self.model, self.on_gpu = run, model, run.device.type == "cuda"
        with safe_open(run.folder / "batch.safetensors", "pt") as file:
            settings = file.metadata()
            self.batch = [file.get_tensor(str(index)).to(run.device) for index in range(len(file.keys()))]
        self.dtype = DTYPES[settings["dtype"]]
        if self.on_gpu:
            torch.backends.cudnn.benchmark = True
            torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = settings["tf32"] == "on"
        if weights := load_file(run.folder / "weights.safetensors"):
            model.load_state_dict(weights)
        model.to(run.device)
        if "NHWC" in run.mode:
            model.to(memory_format=torch.channels_last)
            self.batch = [x.to(memory_format=torch.channels_last) if x.dim() == 4 else x for x in self.batch]

    def train(self, loss_of: Loss) -> list[Time]:
        """Measures forward, backward and AdamW."""
        forward = self._forward(loss_of)
        is_graphed = "graphed" in self.run.mode
        optimizer = torch.optim.AdamW(self.model.parameters(), 1e-4, fused=True, capturable=is_graphed)

        def step() -> torch.Tensor:
            optimizer.zero_grad()
            loss = forward()
            loss.backward()
            optimizer.step()
            return loss.detach()

        return self._measure(step)

    def infer(self, loss_of: Loss) -> list[Time]:
        """Measures the forward pass."""
        self.model.eval().to(self.dtype)
        with torch.inference_mode():
            return self._measure(self._forward(loss_of))

    def _forward(self, loss_of: Loss) -> Loss:
        device_type, uses_half = self.run.device.type, self.dtype != torch.float32
        half = self.dtype if uses_half else torch.bfloat16

        def forward() -> torch.Tensor:
            with torch.autocast(device_type, half, enabled=uses_half, cache_enabled=False):
                return loss_of()

        mode = self.run.mode
        return compiled(forward, autotunes="max-autotune" in mode) if "compiled" in mode else forward

    def _measure(self, step: Loss) -> list[Time]:
        if self.run.compile_only:
            step()
            return []
        losses = [step().item() for _ in range(COMPARED_LOSSES)]
        if self.on_gpu:
            torch.cuda.reset_peak_memory_stats()  # As on Kiln's side, tuning does not count.
        timed = as_graph(step) if "graphed" in self.run.mode else step
        seconds = median_seconds(timed, torch.cuda.synchronize if self.on_gpu else do_nothing)
        peak_bytes = torch.cuda.max_memory_allocated() if self.on_gpu else 0
        return [Time(self.run.mode, seconds, losses=losses, peak_bytes=peak_bytes)]
