"""The twins of generation.cpp: greedy decoding at batch 1, in bf16, with random weights.

A mode is "compiled", and then any of:
  tuned            Inductor writes the products itself and tunes them by coordinate descent
  reduce-overhead  torch.compile replays a CUDA graph, after it has checked its guards
  graphed          the compiled step is recorded in a CUDA graph, whose replay skips the guards

One runs alone with: torch_main.py . cuda llama_1b 256 --mode "compiled, tuned, graphed"
"""

import math
import statistics
import time
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional

from results import BenchmarkError, Time
from torch_timing import Call, as_graph
from torch_twin import Run, twin

DTYPE = torch.bfloat16
POSITIONS = 512
PROMPT_TOKENS = 128
TIMED_PASSES = 5
ROPE_BASE = 500_000
EPS = 1e-5
GPU_MODES = [
    f"compiled{tuning}, {replay}" for tuning in ("", ", tuned") for replay in ("reduce-overhead", "graphed")
]


@dataclass(frozen=True)
class Config:
    vocabulary: int
    width: int
    hidden: int
    layers: int
    heads: int
    kv_heads: int
    # GPT-2 has biases, LayerNorm, GELU and learned positions, where Llama has RMSNorm, SwiGLU and rotations.
    is_llama: bool = True
    is_tied: bool = True

    @property
    def head_width(self) -> int:
        return self.width // self.heads


def random_weight(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape, dtype=DTYPE).normal_(std=0.02), requires_grad=False)


def norm_for(config: Config) -> nn.Module:
    return (nn.RMSNorm if config.is_llama else nn.LayerNorm)(config.width, EPS, dtype=DTYPE)


def rotation_table(head_width: int) -> torch.Tensor:
    """Gives each position the factors of a head's two halves, and those of the halves when swapped."""
    frequencies = ROPE_BASE ** (-torch.arange(0, head_width, 2) / head_width)
    angles = torch.arange(POSITIONS)[:, None] * frequencies
    cos, sin = angles.cos(), angles.sin()
    return torch.stack([cos, cos, -sin, sin], 1).unflatten(1, (2, 2))


def rotate(heads: torch.Tensor, rotation: torch.Tensor) -> torch.Tensor:
    halves = heads.unflatten(-1, (2, -1))
    return (halves * rotation[0] + halves.flip(-2) * rotation[1]).flatten(-2).to(heads.dtype)


def greedy_choice(logits: torch.Tensor) -> torch.Tensor:
    """Takes two stages, since Inductor would give a whole argmax to one block of the GPU."""
    columns = 512
    rows = functional.pad(logits, (0, -logits.size(1) % columns), value=-math.inf).view(-1, columns)
    largest, places = rows.max(1)
    row = largest.argmax(0, keepdim=True)
    return row * columns + places[row]


class Linear(nn.Module):
    def __init__(self, inputs: int, outputs: int, config: Config) -> None:
        super().__init__()
        self.weight = random_weight(outputs, inputs)
        self.bias = None if config.is_llama else random_weight(outputs)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # Inductor makes a tuned reduction of mm, but not of addmm.
        product = functional.linear(x, self.weight)
        return product if self.bias is None else product + self.bias


class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.head_counts = config.heads, config.kv_heads, config.kv_heads
        self.qkv = Linear(config.width, sum(self.head_counts) * config.head_width, config)
        self.out = Linear(config.width, config.width, config)
        self.keys = nn.Buffer(torch.zeros(config.kv_heads, POSITIONS, config.head_width, dtype=DTYPE))
        self.values = nn.Buffer(torch.zeros_like(self.keys))

    def forward(self, x: torch.Tensor, position: torch.Tensor, rotation: torch.Tensor | None) -> torch.Tensor:
        kv_heads, _, head_width = self.keys.shape
        q, k, v = self.qkv(x).view(-1, 1, head_width).split(self.head_counts)
        if rotation is not None:
            q, k = rotate(q, rotation), rotate(k, rotation)
        self.keys[:, position] = k
        self.values[:, position] = v
        # As reductions these spread over the GPU, where the library's masked attention has a block a head.
        scores = (q.view(kv_heads, -1, 1, head_width).float() * self.keys[:, None]).sum(3)
        is_ahead = torch.arange(POSITIONS, device=x.device) > position
        shares = (scores * head_width**-0.5).masked_fill(is_ahead, -math.inf).softmax(2)
        mixed = (shares[..., None] * self.values[:, None]).sum(2)
        return self.out(mixed.to(x.dtype).view(1, -1))


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.is_gated = config.is_llama
        self.attention_norm, self.attention = norm_for(config), Attention(config)
        self.mlp_norm = norm_for(config)
        self.up = Linear(config.width, config.hidden * (2 if self.is_gated else 1), config)
        self.down = Linear(config.hidden, config.width, config)

    def forward(self, x: torch.Tensor, position: torch.Tensor, rotation: torch.Tensor | None) -> torch.Tensor:
        x = x + self.attention(self.attention_norm(x), position, rotation)
        hidden = self.up(self.mlp_norm(x))
        if self.is_gated:
            gate, up = hidden.chunk(2, 1)
            return x + self.down(functional.silu(gate) * up)
        return x + self.down(functional.gelu(hidden, approximate="tanh"))


class Decoder(nn.Module):
    """A step has no arguments and no results, only buffers, so a replay has nothing to copy or overwrite."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.embedding = random_weight(config.vocabulary, config.width)
        self.head = None if config.is_tied else random_weight(config.vocabulary, config.width)
        self.positions = None if config.is_llama else random_weight(POSITIONS, config.width)
        self.rotations = nn.Buffer(rotation_table(config.head_width)) if config.is_llama else None
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.norm = norm_for(config)
        self.token = nn.Buffer(torch.zeros(1, dtype=torch.int64))
        self.position = nn.Buffer(torch.zeros(1, dtype=torch.int64))

    def logits(self) -> torch.Tensor:
        x = functional.embedding(self.token, self.embedding)
        if self.positions is not None:
            x = x + functional.embedding(self.position, self.positions)
        rotation = None if self.rotations is None else self.rotations[self.position][0]
        for block in self.blocks:
            x = block(x, self.position, rotation)
        return functional.linear(self.norm(x), self.embedding if self.head is None else self.head)

    def step(self) -> None:
        self.token.copy_(greedy_choice(self.logits()))
        self.position.add_(1)


def compile_step(model: Decoder, mode: str) -> Call:
    """Compiles the step and runs it until a call only replays."""
    words = mode.split(", ")
    # The graph of torch.compile may only change tensors that are known to stay in place.
    for buffer in model.buffers():
        torch._dynamo.mark_static_address(buffer)
    # The first option is all that the mode "reduce-overhead" sets, and a mode cannot be given beside options.
    options = {"triton.cudagraphs": "reduce-overhead" in words, "coordinate_descent_tuning": "tuned" in words}
    step: Call = torch.compile(model.step, fullgraph=True, dynamic=False, options=options)
    for _ in range(3):
        step()
    if torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]:
        raise BenchmarkError("torch.compile made no CUDA graph of the step")
    return as_graph(step) if "graphed" in words else step


def seconds_per_token(model: Decoder, step: Call, count: int) -> float:
    # The prompt is not timed, so it goes through the same step, which saves compiling another.
    model.position.zero_()
    for token in torch.randint(len(model.embedding), [PROMPT_TOKENS]).tolist():
        model.token.fill_(token)
        step()
    first = model.token.item()

    def time_pass() -> float:
        model.position.fill_(PROMPT_TOKENS)
        model.token.fill_(first)
        start = time.perf_counter()
        for _ in range(count):
            step()
            model.token.item()
        return (time.perf_counter() - start) / count

    return statistics.median(time_pass() for _ in range(TIMED_PASSES))


def generate(run: Run, config: Config, count: int) -> list[Time]:
    # A graphed mode is precompiled under its name less that word.
    if run.mode not in ("compiled", "compiled, tuned", *GPU_MODES):
        raise BenchmarkError(f"expected one of the modes {GPU_MODES}, got '{run.mode}'")
    if not 0 < count <= POSITIONS - PROMPT_TOKENS:
        raise BenchmarkError(f"expected 1 to {POSITIONS - PROMPT_TOKENS} new tokens, got {count}")
    torch.set_grad_enabled(False)
    with run.device:
        model = Decoder(config)
    step = compile_step(model, run.mode)
    if run.compile_only:
        return []
    on_gpu = run.device.type == "cuda"
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()  # As on Kiln's side, tuning does not count.
    seconds = seconds_per_token(model, step, count)
    return [Time(run.mode, seconds, peak_bytes=torch.cuda.max_memory_allocated() if on_gpu else 0)]


@twin("generation", cpu_modes=["compiled"], gpu_modes=GPU_MODES)
def gpt2(run: Run, count: int) -> list[Time]:
    return generate(run, Config(50257, 768, 3072, layers=12, heads=12, kv_heads=12, is_llama=False), count)


@twin("llama_1b", cpu_modes=["compiled"], gpu_modes=GPU_MODES)
def llama_1b(run: Run, count: int) -> list[Time]:
    return generate(run, Config(128256, 2048, 8192, layers=16, heads=32, kv_heads=8), count)


@twin("llama_8b", cpu_modes=["compiled"], gpu_modes=GPU_MODES)
def llama_8b(run: Run, count: int) -> list[Time]:
    return generate(run, Config(128256, 4096, 14336, layers=32, heads=32, kv_heads=8, is_tied=False), count)
