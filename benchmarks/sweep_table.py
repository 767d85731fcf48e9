"""The calls of the sweep. They vary what users vary: the dtype, the axis, the layout and the sizes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sweep_call import Call, Data

Calls = Iterator[Call]

SQUARE = 512, 1024
X = Data(SQUARE)
MASK = Data(SQUARE, "bool")
IMAGES = Data((8, 32, 56, 56))
CHANNELS_LAST = 0, 2, 3, 1
# Each has a shape and the axis to work along: the last, the first, a short one and a long one.
AXES = (SQUARE, 1), (SQUARE, 0), ((131072, 4), 1), ((64, 3, 2048), 1), ((524288,), 0)


def forward(ops: str, **arguments: Any) -> Calls:
    return (Call(op, arguments) for op in ops.split())


def both(ops: str, **arguments: Any) -> Calls:
    for call in forward(ops, **arguments):
        yield call
        yield replace(call, has_backward=True)


def indices(shape: tuple[int, ...], count: int, fill: str = "") -> Data:
    return Data(shape, "i64", 0, count, fill)


def elementwise() -> Calls:
    domains = {
        "abs asinh atan cos cosh erf erfc exp exp2 expm1 neg sigmoid sin sinc sinh square tanh": (-2, 2),
        "celu elu gelu hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu relu6": (-2, 2),
        "selu silu softplus softsign": (-2, 2),
        "acos asin atanh erfinv tan": (-0.9, 0.9),
        "acosh digamma lgamma log log10 log1p log2 reciprocal rsqrt sqrt": (1.1, 9),
        "logit": (0.1, 0.9),
    }
    for ops, (low, high) in domains.items():
        yield from both(ops, input=Data(SQUARE, "f32", low, high))
        yield from forward(ops, input=Data(SQUARE, "f64", low, high))
    yield from forward("ceil floor frac isfinite isinf isnan nan_to_num round sign trunc", input=X)
    for dtype in "bf16", "f16":
        yield from both("exp gelu relu", input=Data(SQUARE, dtype))
    for dtype in "f32", "f64":
        x, positive = Data(SQUARE, dtype), Data(SQUARE, dtype, 0.5, 3)
        yield from both("add atan2 div hypot logaddexp maximum mul pow xlogy", input=positive, other=positive)
        yield from forward("floor_divide fmod remainder", input=x, other=positive)
    yield from forward("copysign eq fmax fmin ge gt isclose le lt minimum ne sub", input=X, other=X)
    for dtype in "u8", "i32", "i64":
        x, small = Data(SQUARE, dtype, 0, 100), Data(SQUARE, dtype, 1, 4)
        ops = "add bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor"
        yield from forward(f"{ops} floor_divide mul pow remainder", input=x, other=small)
        yield from forward("bitwise_not", input=x)
    yield from forward("logical_and logical_or logical_xor", input=MASK, other=MASK)
    yield from forward("logical_not", input=MASK)
    for other in Data((1024,)), Data((512, 1)), Data(SQUARE, order=(1, 0)):
        yield from both("mul", input=X, other=other)
    yield from both("mul", input=Data((174762, 3)), other=Data((3,)))
    yield from both("clamp", input=X, min=-1, max=1)
    yield from both("lerp", input=X, end=X, weight=X)
    yield from both("glu", input=X, dim=1)
    yield from both("prelu", input=IMAGES, weight=Data((32,)))
    yield from both("where", condition=MASK, input=X, other=X)
    yield from both("masked_fill", input=X, mask=MASK, value=0.0)
    for source, target in ("f32", "bf16"), ("f16", "f32"), ("u8", "f32"), ("f32", "i64"), ("f64", "f32"):
        yield from forward("type_as", input=Data(SQUARE, source, 0, 100), other=Data((1,), target))


def along_axes() -> Calls:
    for shape, dim in AXES:
        x = Data(shape)
        yield from both("amax cumsum log_softmax logsumexp max normalize softmax sum var", input=x, dim=dim)
        yield from forward("argmax cummax diff linalg.vector_norm logcumsumexp mean nansum", input=x, dim=dim)
        yield from both("cumprod prod", input=Data(shape, low=0.99, high=1.01), dim=dim)
        yield from forward("any count_nonzero", input=Data(shape, "bool"), dim=dim)
        yield from forward("amax cumsum sum", input=Data(shape, "i32", 0, 100), dim=dim)
        yield from forward("sort", input=x, dim=dim, stable=True)
        # PyTorch leaves the order of ties open.
        yield from forward(
            "topk",
            input=Data(shape, fill="distinct") if shape[dim:] == shape[-1:] else x,
            k=min(8, shape[dim] - 1),
            dim=dim,
        )
    for dtype in "f64", "bf16", "f16":
        for dim in 0, 1:
            yield from both("softmax sum", input=Data(SQUARE, dtype), dim=dim)
    distinct = Data(SQUARE, fill="distinct")
    yield from forward("amin argmin argsort cummin median min nanmean std", input=distinct, dim=1)
    yield from forward("all", input=MASK, dim=1)
    yield from forward("kthvalue", input=distinct, k=100, dim=1)
    yield from forward("quantile", input=X, q=0.3, dim=1)
    yield from forward("topk", input=Data((8, 50000), fill="distinct"), k=50)
    yield from forward("sort", input=Data((524288,), "i64", 0, 1e6), stable=True)
    yield from both("cosine_similarity", x1=X, x2=X)


def movement() -> Calls:
    # No view can flatten these, so both sides copy.
    for x in Data(SQUARE, order=(1, 0)), replace(IMAGES, order=CHANNELS_LAST):
        yield from forward("flatten", input=x)
    yield from forward("flatten", input=Data((8, 3, 224, 224), "u8", 0, 256, order=CHANNELS_LAST))
    for shape, dim in AXES[:3]:
        x = Data(shape)
        yield from forward("cat stack", tensors=[x, x, x], dim=dim)
        yield from both("flip", input=x, dims=[dim])
        yield from both("roll", input=x, shifts=[1], dims=[dim])
        yield from both("repeat_interleave", input=x, repeats=2, dim=dim)
    yield from both("tril triu", input=X)
    yield from both("tile", input=X, dims=[2, 2])
    yield from forward("rot90", input=X)
    yield from forward("diag_embed", input=Data((4096, 8)))
    yield from forward("slice_scatter", input=X, src=Data((512, 512)), dim=1, step=2)
    yield from both("pixel_shuffle", input=IMAGES, upscale_factor=2)
    yield from both("pixel_unshuffle", input=IMAGES, downscale_factor=2)
    yield from both("F.unfold", input=IMAGES, kernel_size=3)
    for mode in "constant", "reflect", "replicate", "circular":
        yield from both("pad", input=IMAGES, pad=[2, 2, 2, 2], mode=mode)


def indexing() -> Calls:
    for fill in "", "skewed":
        for dim in 0, 1:
            index, line = indices(SQUARE, SQUARE[dim], fill), indices((SQUARE[dim],), SQUARE[dim], fill)
            yield from both("gather", input=X, dim=dim, index=index)
            yield from both("index_select", input=X, dim=dim, index=line)
            yield from both("scatter_add", input=X, dim=dim, index=index, src=X)
            yield from forward("scatter_reduce", input=X, dim=dim, index=index, src=X, reduce="amax")
            yield from forward("index_add", input=X, dim=dim, index=line, source=X)
            yield from forward("index_fill", input=X, dim=dim, index=line, value=0.0)
        for width in 4, 256:
            rows = indices((2**20 // width,), 10000, fill)
            yield from both("embedding", indices=rows, weight=Data((10000, width)))
        points = indices((100000,), 512, fill)
        yield from forward(
            "index_put", input=X, indices=[points] * 2, values=Data((100000,)), accumulate=True
        )
        yield from forward("bincount", input=indices((524288,), 1000, fill))
    yield from both("scatter", input=X, dim=1, index=indices(SQUARE, 1024, "distinct"), src=X)
    yield from forward("index_copy", input=X, dim=0, index=indices((512,), 512, "distinct"), source=X)
    yield from both("take", input=X, index=indices(SQUARE, 524288))
    yield from forward("take_along_dim", input=X, indices=indices(SQUARE, 1024), dim=1)
    yield from both("masked_select", input=X, mask=MASK)
    yield from forward("masked_scatter", input=X, mask=MASK, source=X)
    yield from forward("nonzero", input=MASK)
    yield from forward("one_hot", input=indices((8192,), 100), num_classes=100)
    yield from forward("histc", input=X, bins=100, min=-2, max=2)
    yield from forward("isin", elements=indices((100000,), 50000), test_elements=indices((1000,), 50000))


def products() -> Calls:
    pairs = [
        ((384, 384), (384, 384)),
        ((1024, 1024), (1024,)),
        ((1, 1024), (1024, 1024)),
        ((8, 1024), (1024, 1024)),
        ((65536, 3), (3, 3)),
        ((16, 16384), (16384, 16)),
        ((16384, 4, 4), (16384, 4, 4)),
        ((512, 16, 16), (512, 16, 16)),
    ]
    for left, right in pairs:
        yield from both("matmul", input=Data(left), other=Data(right))
        for dtype in "f64", "bf16", "i32":
            yield from forward("matmul", input=Data(left, dtype), other=Data(right, dtype))
    for dtype in "f32", "bf16", "f16":
        for rows in 1, 64:
            weight, bias = Data((1024, 512), dtype), Data((1024,), dtype)
            yield from forward("linear", input=Data((rows, 512), dtype), weight=weight, bias=bias)
    yield from both("outer", input=Data((512,)), other=Data((1024,)))
    yield from both("tensordot", input=Data((128, 32, 32)), other=Data((32, 32, 128)))
    heads = Data((4, 128, 8, 32))
    yield from both("einsum", equation="bqhd,bkhd->bhqk", operands=[heads, heads])
    yield from both("einsum", equation="ij,jk,k->i", operands=[X, Data((1024, 512)), Data((512,))])
    yield from both(
        "einsum", equation="bi,oij,bj->bo", operands=[Data(s) for s in ((256, 32), (32,) * 3, (256, 32))]
    )
    for width, p in (3, 2), (64, 2), (64, 1):
        yield from both("cdist", x1=Data((512, width)), x2=Data((512, width)), p=p)
    for shape, dtype in ((2, 8, 256, 64), "f32"), ((2, 8, 256, 64), "bf16"), ((256, 4, 16, 16), "f32"):
        x = Data(shape, dtype)
        yield from both("scaled_dot_product_attention", query=x, key=x, value=x, is_causal=True)


def convolutions() -> Calls:
    layers: list[tuple[str, tuple[int, ...], tuple[int, ...], dict[str, int]]] = [
        ("conv2d", (4, 32, 56, 56), (32, 32, 3, 3), {"padding": 1}),
        ("conv2d", (4, 64, 28, 28), (128, 64, 1, 1), {}),
        ("conv2d", (4, 32, 56, 56), (32, 32, 3, 3), {"dilation": 4}),
        ("conv2d", (4, 64, 56, 56), (64, 1, 3, 3), {"padding": 1, "groups": 64}),
        ("conv2d", (4, 96, 28, 28), (96, 1, 7, 7), {"padding": 3, "groups": 96}),
        ("conv2d", (4, 64, 56, 56), (64, 1, 5, 5), {"stride": 2, "groups": 64}),
        ("conv2d", (4, 128, 28, 28), (128, 4, 3, 3), {"padding": 1, "groups": 32}),
        ("conv2d", (2, 3, 128, 128), (3, 1, 11, 11), {"padding": 5, "groups": 3}),
        ("conv2d", (4, 1, 256, 256), (1, 1, 3, 3), {}),
        ("conv2d", (4, 3, 224, 224), (96, 3, 16, 16), {"stride": 16}),
        ("conv1d", (4, 64, 2048), (64, 64, 5), {}),
        ("conv1d", (4, 1, 16000), (64, 1, 10), {"stride": 5}),
        ("conv1d", (4, 256, 512), (256, 1, 31), {"groups": 256}),
        ("conv3d", (1, 16, 24, 24, 24), (16, 16, 3, 3, 3), {"padding": 1}),
        ("conv_transpose1d", (4, 64, 512), (64, 32, 16), {"stride": 8}),
        ("conv_transpose2d", (4, 64, 28, 28), (64, 32, 4, 4), {"stride": 2}),
        ("conv_transpose3d", (1, 32, 12, 12, 12), (32, 16, 2, 2, 2), {"stride": 2}),
    ]
    for op, shape, weight, options in layers:
        for order in ((), CHANNELS_LAST) if len(shape) == 4 else ((),):
            yield from both(op, input=Data(shape, order=order), weight=Data(weight, order=order), **options)
    for dtype in "f64", "bf16":
        yield from both("conv2d", input=Data((4, 32, 28, 28), dtype), weight=Data((32, 32, 3, 3), dtype))
    for stride in 1, 2:
        x, filters = (
            Data(shape, "bf16", order=CHANNELS_LAST) for shape in ((8, 128, 28, 28), (128, 128, 3, 3))
        )
        yield from both("conv2d", input=x, weight=filters, stride=stride, padding=1)


def layers() -> Calls:
    affine = {"weight": Data((32,)), "bias": Data((32,))}
    for x in IMAGES, replace(IMAGES, order=CHANNELS_LAST):
        yield from both("avg_pool2d max_pool2d", input=x, kernel_size=2)
        yield from both("avg_pool2d max_pool2d", input=x, kernel_size=3, stride=2, padding=1)
        for size in 1, 5:
            yield from both("adaptive_avg_pool2d adaptive_max_pool2d", input=x, output_size=size)
        for mode in "nearest", "bilinear", "bicubic":
            yield from both("interpolate", input=x, size=[80, 80], mode=mode)
        yield from both("interpolate", input=x, size=[24, 24], mode="bilinear", antialias=True)
        yield from both("grid_sample", input=x, grid=Data((8, 40, 40, 2), low=-1, high=1), align_corners=True)
        yield from both("batch_norm", input=x, running_mean=None, running_var=None, **affine, training=True)
        yield from both("group_norm", input=x, num_groups=8, **affine)
        yield from both("instance_norm", input=x)
    signals, volumes = Data((8, 32, 2048)), Data((2, 8, 32, 32, 32))
    yield from both("avg_pool1d max_pool1d", input=signals, kernel_size=4)
    yield from both("avg_pool3d max_pool3d", input=volumes, kernel_size=2)
    yield from both("adaptive_avg_pool1d", input=signals, output_size=100)
    yield from both("adaptive_avg_pool3d", input=volumes, output_size=5)
    yield from both("interpolate", input=signals, size=[3000], mode="linear")
    yield from both("interpolate", input=volumes, size=[40, 40, 40], mode="trilinear")
    for width, dtype in (1024, "f32"), (1024, "bf16"), (16, "f32"):
        x, weight = Data((2**19 // width, width), dtype), Data((width,), dtype)
        yield from both("layer_norm rms_norm", input=x, normalized_shape=[width], weight=weight)


def losses() -> Calls:
    shares = Data(SQUARE, low=0.1, high=0.9)
    target = replace(shares, is_constant=True)
    yield from both("binary_cross_entropy_with_logits huber_loss l1_loss mse_loss", input=X, target=target)
    yield from both("smooth_l1_loss", input=X, target=target)
    yield from both("binary_cross_entropy", input=shares, target=target)
    yield from both("kl_div", input=X, target=target, reduction="sum")
    for shape in (64, 16384), (65536, 10), (4, 21, 96, 96):
        classes = indices((shape[0], *shape[2:]), shape[1])
        yield from both("cross_entropy nll_loss", input=Data(shape), target=classes)
    yield from both(
        "ctc_loss",
        logits=Data((200, 16, 32)),
        targets=Data((16, 30), "i64", 1, 32),
        input_lengths=Data((16,), "i64", 150, 201),
        target_lengths=Data((16,), "i64", 10, 31),
    )


def science() -> Calls:
    for shape in (8192, 3, 3), (256, 16, 16), (256, 256):
        matrices, columns = Data(shape, fill="definite"), Data(shape)
        ops = "linalg.cholesky linalg.det linalg.eigvalsh linalg.inv linalg.slogdet linalg.svdvals matrix_exp"
        yield from forward(f"{ops} linalg.matrix_norm", input=matrices)
        yield from both("linalg.solve", A=matrices, B=columns)
        yield from forward("linalg.solve_triangular", A=matrices, B=columns, upper=False)
    yield from both("linalg.cross", input=Data((131072, 3)), other=Data((131072, 3)))
    for shape, dim in (SQUARE, 1), (SQUARE, 0), ((512, 400), 1), ((512, 251), 1), ((32768, 16), 1):
        yield from forward("fft.fft fft.ifft fft.irfft fft.rfft", input=Data(shape), dim=dim)
    yield from forward("fft.fftn fft.ifftn fft.irfftn fft.rfftn", input=X)


def sampling() -> Calls:
    weights = Data((8, 50000), low=0, high=1)
    calls = [
        *(
            call
            for dtype in ("f32", "f64")
            for call in forward("rand_like randn_like", input=Data(SQUARE, dtype))
        ),
        *forward("randperm", n=200000),
        *forward("bernoulli", input=weights),
        *both("dropout", input=X, p=0.1),
        *forward("multinomial", input=weights, num_samples=1),
        *forward("multinomial", input=weights, num_samples=1000, replacement=True),
    ]
    return (replace(call, is_random=True) for call in calls)


def all_calls() -> Calls:
    for family in (
        elementwise,
        along_axes,
        movement,
        indexing,
        products,
        convolutions,
        layers,
        losses,
        science,
        sampling,
    ):
        yield from family()
