"""The twins of the workloads that are not whole models. Each yields its variants with their seconds."""

import hashlib
import math
import os
import resource
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_bdh import Bdh
from torch_models import SmallCnn
from torch_timing import as_graph, compiled, do_nothing, median_seconds, time_each_result
from torch_twin import twin

HERE = Path(__file__).resolve().parent
TORCH = Path(torch.__file__).parent
ROW_LENGTH = 1024


def spelled_out(formula, built_in, *inputs):
    device = inputs[0].device
    yield "eager", time_each_result(partial(formula, *inputs), device)
    if device.type == "cuda":
        yield "compiled, graphed", time_each_result(as_graph(partial(compiled(formula), *inputs)), device)
    yield "built-in op", time_each_result(partial(built_in, *inputs), device)


@twin("copy")
def copy(run, size):
    source, target = torch.randn(size, device=run.device), torch.randn(size, device=run.device)
    yield "eager", time_each_result(partial(target.copy_, source), run.device)


@twin("gelu")
def gelu(run, size):
    def formula(x):
        return 0.5 * x * (1 + torch.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))

    return spelled_out(formula, partial(functional.gelu, approximate="tanh"), torch.randn(size, device=run.device))


@twin("softmax")
def softmax(run, size):
    def formula(x):
        powers = torch.exp(x - x.amax(-1, keepdim=True))
        return powers / powers.sum(-1, keepdim=True)

    x = torch.randn(size // ROW_LENGTH, ROW_LENGTH, device=run.device)
    return spelled_out(formula, partial(torch.softmax, dim=-1), x)


@twin("layer_norm")
def layer_norm(run, size):
    def formula(x, weight, bias):
        centred = x - x.mean(-1, keepdim=True)
        return centred * torch.rsqrt((centred * centred).mean(-1, keepdim=True) + 1e-5) * weight + bias

    def built_in(x, weight, bias):
        return functional.layer_norm(x, [ROW_LENGTH], weight, bias)

    x = torch.randn(size // ROW_LENGTH, ROW_LENGTH, device=run.device)
    weight, bias = torch.randn(ROW_LENGTH, device=run.device), torch.randn(ROW_LENGTH, device=run.device)
    return spelled_out(formula, built_in, x, weight, bias)


def square_matmul(dtype, run, size):
    a, b = (torch.randn(size, size, device=run.device, dtype=dtype) for _ in range(2))
    yield "eager", time_each_result(partial(torch.matmul, a, b), run.device)


def time_cnn_step(device, batch_size, layout, graphed):
    model = SmallCnn().to(device, memory_format=layout)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True, capturable=graphed)
    images = torch.randn(batch_size, 1, 28, 28, device=device).to(memory_format=layout)
    labels = torch.randint(10, [batch_size], device=device)

    def loss():
        return functional.cross_entropy(model(images), labels)

    forward = compiled(loss) if graphed else loss

    def step():
        optimizer.zero_grad()
        forward().backward()
        optimizer.step()

    finish = torch.cuda.synchronize if device.type == "cuda" else do_nothing
    return median_seconds(as_graph(step) if graphed else step, finish)


@twin("cnn_step", "cnn_step_captured")
def cnn_step(run, batch_size):
    """Each variant is timed in both layouts, and the faster counts."""
    layouts = {"NCHW": torch.contiguous_format, "NHWC": torch.channels_last}
    variants = {"eager": False}
    if run.device.type == "cuda":
        variants["compiled, graphed"] = True
        torch.backends.cudnn.benchmark = True
        torch.set_float32_matmul_precision("high")  # TF32, which convolutions use by default.
    for variant, graphed in variants.items():
        times = {name: time_cnn_step(run.device, batch_size, layout, graphed) for name, layout in layouts.items()}
        faster = min(times, key=times.get)
        yield f"{variant}, {faster}", times[faster]


def time_attention(run, batch, heads, key_heads, length, features, **options):
    """On a GPU each of PyTorch's kernels that takes the call is timed, as a graph."""
    on_gpu = run.device.type == "cuda"
    batch, dtype = (batch, torch.bfloat16) if on_gpu else (1, None)
    *inputs, gradient = (
        torch.randn(batch, count, length, features, device=run.device, dtype=dtype, requires_grad=True)
        for count in (heads, key_heads, key_heads, heads)
    )

    def both_ways():
        torch.autograd.grad(functional.scaled_dot_product_attention(*inputs, **options), inputs, gradient)

    if not on_gpu:
        yield "built-in op", time_each_result(both_ways, run.device)
        return
    other = SDPBackend.EFFICIENT_ATTENTION if "attn_mask" in options else SDPBackend.FLASH_ATTENTION
    for name, backend in ("cuDNN", SDPBackend.CUDNN_ATTENTION), ("built-in op", other):
        with sdpa_kernel(backend):
            yield name, median_seconds(as_graph(both_ways), torch.cuda.synchronize)


@twin("attention")
def attention(run, length):
    return time_attention(run, 16, 12, 12, length, 64, is_causal=True)


@twin("attention_shared_keys")
def attention_shared_keys(run, length):
    return time_attention(run, 8, 8, 2, length, 128, is_causal=True, enable_gqa=True)


@twin("attention_padded")
def attention_padded(run, length):
    mask = torch.arange(length) * 64 < torch.arange(33, 65).view(32, 1, 1, 1) * length
    return time_attention(run, 32, 12, 12, length, 64, attn_mask=mask.to(run.device), dropout_p=0.1)


@twin("attention_patches")
def attention_patches(run, length):
    return time_attention(run, 128, 12, 12, length, 64)


def bdh_step(device, batch_size, length):
    """On the GPU each variant also gives the most memory that its tensors took."""
    on_gpu = device.type == "cuda"
    torch.set_flush_denormal(True)  # The decay's far weights would otherwise slow the CPU down many times.
    tokens = torch.randint(256, (batch_size, length), device=device)
    targets = tokens.roll(-1, 1)

    def time_step(graphed):
        model = Bdh(length).to(device)
        optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True, capturable=graphed)
        loss_of = compiled(model.loss) if graphed else model.loss

        def step():
            optimizer.zero_grad()
            with torch.autocast(device.type, torch.bfloat16, enabled=on_gpu):
                loss = loss_of(tokens, targets)
            loss.backward()
            optimizer.step()

        return median_seconds(as_graph(step) if graphed else step, torch.cuda.synchronize if on_gpu else do_nothing)

    if not on_gpu:
        yield "eager", time_step(graphed=False)
        return
    for variant, graphed in {"eager": False, "compiled, graphed": True}.items():
        torch.cuda.reset_peak_memory_stats()
        seconds = time_step(graphed)
        yield f"{variant}, {torch.cuda.max_memory_allocated() / 2**30:.1f} GiB", seconds


@twin("kernel_derived", "kernel_written")
def silu_backward(run, size):
    x, gradient = torch.randn(size, device=run.device), torch.randn(size, device=run.device)
    yield "built-in op", time_each_result(partial(torch.ops.aten.silu_backward, gradient, x), run.device)


@twin("kernel_splats")
def splat_step(run, count):
    """The model of examples/splats. What depends on only a row or a column is computed once for it."""
    side = 256
    pixel_size = math.sqrt(count) / side
    rest = torch.tensor([1.5, 0, 1.5, 0.1, 0.1, 0.1]).expand(count, 6)
    splats = torch.cat([torch.rand(count, 2) * side * pixel_size, rest], 1).to(run.device).requires_grad_()
    optimizer = torch.optim.AdamW([splats], lr=0.02, weight_decay=0, fused=True)
    picture = torch.rand(side, side, 3, device=run.device)
    places = (torch.arange(side, device=run.device) + 0.5) * pixel_size

    def step():
        x, y, a, b, c = splats[:, :5].unbind(1)
        dx, dy = places[None, :, None] - x, places[:, None, None] - y
        exponent = torch.addcmul(-0.5 * (c * dy) ** 2, u := a * dx + b * dy, u, value=-0.5)
        weights = (exponent.exp_() - math.exp(-4.5)).relu_()
        optimizer.zero_grad()
        functional.mse_loss(weights @ splats[:, 5:], picture).backward()
        optimizer.step()

    yield "eager", median_seconds(step, torch.cuda.synchronize if run.device.type == "cuda" else do_nothing)


def dgrad(dtype, run, graphed_calls):
    """A time for each layer, in the faster layout on the CPU. On the GPU cuDNN tries all its algorithms."""
    if run.kiln_device.startswith("vulkan"):
        return  # PyTorch has no Vulkan, and its time on CUDA would stand in for that of Kiln's rival candidate.
    device = run.device
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.benchmark_limit = 0

    def time_layer(layout, batch, in_channels, size, out_channels, kernel, stride, padding):
        def random(count, channels, side):
            return torch.randn(count, channels, side, side, device=device, dtype=dtype).to(memory_format=layout)

        x, weight = random(batch, in_channels, size), random(out_channels, in_channels, kernel)
        dy = random(batch, out_channels, (size + 2 * padding - kernel) // stride + 1)
        window = [stride] * 2, [padding] * 2, [1, 1], False, [0, 0], 1

        def backward(calls):
            for _ in range(calls):
                torch.ops.aten.convolution_backward(dy, x, weight, None, *window, [True, False, False])

        if device.type == "cpu":
            return median_seconds(partial(backward, 1), do_nothing)
        return median_seconds(as_graph(partial(backward, graphed_calls)), torch.cuda.synchronize) / graphed_calls

    layouts = [torch.channels_last, *([torch.contiguous_format] if device.type == "cpu" else [])]
    for line in (run.folder / "layers.txt").read_text().splitlines():
        name, layer = line.split(":")
        yield "eager", min(time_layer(layout, *map(int, layer.split(","))) for layout in layouts), name


def compile_command(source):
    """The compiler and the flags are those of workloads/overhead.cpp."""
    return [
        *shlex.split(os.environ.get("CXX") or "c++"),
        "-std=c++20",
        "-O2",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        f"-I{TORCH}/include",
        f"-I{TORCH}/include/torch/csrc/api/include",
        HERE / "libtorch" / source,
    ]


@twin("compile")
def compile_time(_run, _size):
    def processor_time_of_children():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = processor_time_of_children()
    command = [*compile_command("hello.cpp"), "-c", "-o", os.devnull]
    subprocess.run(command, check=True, env={**os.environ, "CCACHE_DISABLE": "1"})
    yield "LibTorch, hello world", processor_time_of_children() - before


def libtorch_add(name, run, size):
    """Runs libtorch/add.cpp, which is built once for each version of its sources and of PyTorch."""
    if run.device.type != "cpu":
        return
    sources = (HERE / "libtorch/add.cpp").read_text() + (HERE / "timing.hpp").read_text()
    key = hashlib.sha256(f"{TORCH} {torch.__version__} {sources}".encode()).hexdigest()[:12]
    program = run.build_folder / f"libtorch_add_{key}"
    if not program.exists():
        if os.environ.get("KILN_BUILD_DIR"):
            print(f"{name}: no LibTorch time, as its program is not built in KILN_BUILD_DIR", file=sys.stderr)
            return
        libraries = [f"-L{TORCH}/lib", f"-Wl,-rpath,{TORCH}/lib", "-ltorch_cpu", "-lc10"]
        subprocess.run([*compile_command("add.cpp"), "-DNDEBUG", "-o", program, *libraries], check=True)
    for line in subprocess.check_output([program, name, str(size)], text=True).splitlines():
        seconds, variant = line.split(maxsplit=1)
        yield variant, float(seconds)


for name in "add", "add_tracked", "add_chain", "add_chain_tracked":
    twin(name)(partial(libtorch_add, name))
for name, dtype in ("f32", torch.float32), ("f16", torch.float16), ("bf16", torch.bfloat16):
    twin(f"matmul_{name}")(partial(square_matmul, dtype))
twin("bdh_short")(lambda run, size: bdh_step(run.device, size, 512))
twin("bdh_long")(lambda run, size: bdh_step(run.device, 4 if run.device.type == "cuda" else 1, size))
twin("dgrad_bf16")(partial(dgrad, torch.bfloat16))
twin("dgrad_tf32", "dgrad_f32")(partial(dgrad, torch.float32))  # Convolutions on the GPU use TF32 by default.
