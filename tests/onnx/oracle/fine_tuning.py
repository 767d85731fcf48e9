"""Exports a ResNet-18 and a BERT classifier, and records the losses of PyTorch's first steps with them.

usage: fine_tuning.py FOLDER
"""

import sys
import warnings
from pathlib import Path

import timm
import torch
import transformers
from architectures import Calling, tokens
from case_files import write_run

STEPS = 5


def record(folder, model, inputs, labels, rate, **export):
    print(folder.name, flush=True)
    folder.mkdir(parents=True, exist_ok=True)
    state = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    arguments = tuple(inputs.values())
    torch.onnx.export(
        model, arguments, folder / "model.onnx", input_names=list(inputs), verbose=False, **export
    )
    model.load_state_dict(state)
    optimizer = torch.optim.SGD(model.parameters(), lr=rate)
    losses = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(*arguments), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    print("  losses:", *(f"{loss:.5f}" for loss in losses))
    outputs = {"losses": torch.tensor(losses).numpy()}
    given = {name: tensor.numpy() for name, tensor in (inputs | {"labels": labels}).items()}
    write_run(folder / "0.safetensors", given, outputs, of_largest=2e-3, learning_rate=rate)


def resnet():
    return timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=10)


def bert():
    model = transformers.AutoModelForSequenceClassification.from_pretrained("google-bert/bert-base-uncased")
    return Calling(model, lambda model, ids, mask: model(input_ids=ids, attention_mask=mask).logits).eval()


def main(root):
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    images = {"x": torch.randn(8, 3, 96, 96)}, torch.arange(8), 0.004
    training = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    record(Path(root, "resnet18.training"), resnet().train(), *images, dynamo=False, **training)
    # The exporter's optimizer merges weights, such as a batch norm's with a convolution's, which then learn
    # differently.
    record(Path(root, "resnet18.frozen_statistics"), resnet().eval(), *images, optimize=False)
    text = tokens(1), torch.tensor([0, 1, 1]), 0.002
    record(Path(root, "bert.script"), bert(), *text, dynamo=False)
    record(Path(root, "bert.dynamo"), bert(), *text, optimize=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
