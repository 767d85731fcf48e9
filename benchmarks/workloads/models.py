"""The twins of models.cpp. Each imports the package of its model, so that the others run without it."""

import torch
from torch.nn import functional

from results import Time
from torch_models import Gpt, SmallCnn
from torch_step import Loss, Step
from torch_twin import Run, model_twin


def classification_loss(step: Step) -> Loss:
    model, x, y = step.model, step.batch[0], step.batch[1].flatten()
    return lambda: functional.cross_entropy(model(x).flatten(0, -2), y)


def train_classifier(run: Run, model: torch.nn.Module) -> list[Time]:
    step = Step(run, model)
    return step.train(classification_loss(step))


@model_twin("cnn", "NCHW", "NHWC")
def cnn(run: Run, _batch: int, width: int) -> list[Time]:
    return train_classifier(run, SmallCnn(width))


@model_twin("small_gpt")
def small_gpt(run: Run, _batch: int, width: int) -> list[Time]:
    return train_classifier(run, Gpt(256, 128, width, 4, width // 32))


@model_twin("gpt2")
def gpt2(run: Run, _batch: int, width: int) -> list[Time]:
    return train_classifier(run, Gpt(50304, 1024, width, 12, width // 64))


@model_twin("resnet50", "NHWC")
def resnet50(run: Run, _batch: int, _width: int) -> list[Time]:
    import torchvision

    return train_classifier(run, torchvision.models.resnet50())


@model_twin("resnet18_inference", "NHWC")
def resnet18_inference(run: Run, _batch: int, _width: int) -> list[Time]:
    import torchvision

    step = Step(run, torchvision.models.resnet18())
    return step.infer(classification_loss(step))
