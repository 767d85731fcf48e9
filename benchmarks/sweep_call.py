"""One call of the sweep, and how PyTorch makes it."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional

DTYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
    "u8": torch.uint8,
    "i32": torch.int32,
    "i64": torch.int64,
    "bool": torch.bool,
}

# These differ from the case format in more than their module.
OWN_FORMS: dict[str, Callable[..., Any]] = {
    "type_as": torch.Tensor.type_as,
    "einsum": lambda equation, operands: torch.einsum(equation, *operands),
    "F.unfold": functional.unfold,
    "ctc_loss": lambda logits, *rest: functional.ctc_loss(logits.log_softmax(-1), *rest),
}


@dataclass(frozen=True)
class Data:
    """A random tensor. Its elements are uniform from `low` to below `high`, unless `fill` says otherwise."""

    shape: Sequence[int]
    dtype: str = "f32"
    low: float = -2
    high: float = 2
    # "skewed" puts most elements near `low`, "distinct" repeats none along the last axis, and
    # "definite" makes positive definite matrices.
    fill: str = ""
    # The axes in memory, from the outermost. By default they are in order.
    order: Sequence[int] = ()
    is_constant: bool = False

    def __repr__(self) -> str:
        remarks = self.fill, f"order {''.join(map(str, self.order))}" if self.order else ""
        return " ".join(filter(None, (f"{self.dtype}[{','.join(map(str, self.shape))}]", *remarks)))

    @property
    def has_gradient(self) -> bool:
        return DTYPES[self.dtype].is_floating_point and not self.is_constant

    @property
    def axes(self) -> list[int]:
        """The permutation that turns the stored tensor into this one."""
        return [self.order.index(axis) if self.order else axis for axis in range(len(self.shape))]

    def stored(self) -> torch.Tensor:
        dtype = DTYPES[self.dtype]
        x = torch.rand(self.shape, dtype=torch.float64)
        if self.fill == "distinct":
            x = x.argsort() + self.low
        elif self.fill == "definite":
            x = (x - 0.5) @ (x - 0.5).mT / self.shape[-1] + torch.eye(self.shape[-1])
        else:
            x = self.low + (self.high - self.low) * x ** (8 if self.fill == "skewed" else 1)
        x = x > 0 if dtype == torch.bool else x if dtype.is_floating_point else x.floor()
        return x.to(dtype).permute(self.order or self.axes).contiguous()


@dataclass(frozen=True)
class Call:
    """The op and its arguments have the names that docs/cases.md gives them."""

    op: str
    arguments: dict[str, Any]
    has_backward: bool = False
    is_random: bool = False

    def __str__(self) -> str:
        words = (
            repr(value) if isinstance(value, Data) else f"{name}={value}"
            for name, value in self.arguments.items()
            if value is not None
        )
        return f"{self.op}({', '.join(words)}){' with backward' if self.has_backward else ''}"

    def data(self) -> Iterator[tuple[str, Data]]:
        """Gives each tensor with the name of its argument, which may be a list of them."""
        for name, value in self.arguments.items():
            items = value if isinstance(value, list) else [value]
            yield from ((name, item) for item in items if isinstance(item, Data))

    def in_pytorch(self, tensors: Sequence[torch.Tensor]) -> Callable[[], list[torch.Tensor]]:
        """Binds a tensor for each of `data`."""
        rest = iter(tensors)

        def bind(value: Any) -> Any:
            if isinstance(value, list):
                return [bind(item) for item in value]
            return next(rest) if isinstance(value, Data) else value

        named = {name: bind(value) for name, value in self.arguments.items()}
        # PyTorch's names for the first tensors vary, so those go by position.
        leading = itertools.takewhile(lambda name: isinstance(named[name], torch.Tensor), list(named))
        positional = [named.pop(name) for name in leading]
        function = (
            OWN_FORMS.get(self.op)
            or getattr(functional, self.op, None)
            or functools.reduce(getattr, self.op.split("."), torch)
        )

        def run() -> list[torch.Tensor]:
            results = function(*positional, **named)
            return [results] if isinstance(results, torch.Tensor) else list(results)

        return run
