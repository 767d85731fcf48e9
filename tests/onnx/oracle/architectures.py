"""Exports models from timm, torchvision and transformers, and records what ONNX Runtime makes of them.

usage: architectures.py FOLDER [FILTER...]
"""

import shutil
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnxruntime
import timm
import torch
import torchvision
import transformers
from case_files import write_run
from huggingface_hub import hf_hub_download
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import optimizer

BOTH = ("script", "dynamo")


@dataclass
class Architecture:
    build: Callable[[], torch.nn.Module]
    # It takes 0 for the size that is exported, and 1 for another.
    inputs: Callable[[int], dict[str, torch.Tensor]]
    dynamic: dict[str, list[int]] = field(default_factory=dict)
    exporters: tuple[str, ...] = BOTH


class Calling(torch.nn.Module):
    def __init__(self, model, call):
        super().__init__()
        self.model = model
        self.call = call

    def forward(self, *inputs):
        return self.call(self.model, *inputs)


def images(size, other):
    return lambda run: {"x": torch.rand(2, 3, size, size) if run == 0 else torch.rand(1, 3, *other)}


def convolutional(build, exporters=BOTH):
    return Architecture(build, images(224, (192, 256)), {"x": [0, 2, 3]}, exporters)


def fixed_size(build, size=224, exporters=BOTH):
    return Architecture(build, images(size, (size, size)), {"x": [0]}, exporters)


def from_timm(name, **options):
    return lambda: timm.create_model(name, **options)


def from_transformers(kind, call, auto="AutoModel", **options):
    def build():
        config = transformers.AutoConfig.for_model(kind, **options)
        return Calling(getattr(transformers, auto).from_config(config), call)

    return build


def tokens(run):
    batch, length = [(2, 128), (3, 45)][run]
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, -7:] = 0
    return {"ids": torch.randint(5, 1000, (batch, length)), "mask": mask}


def encoder(kind, exporters=BOTH, **options):
    def call(model, ids, mask):
        return model(input_ids=ids, attention_mask=mask).last_hidden_state

    build = from_transformers(kind, call, vocab_size=1000, **options)
    return Architecture(build, tokens, {"ids": [0, 1], "mask": [0, 1]}, exporters)


def decoder(kind, key_heads, **options):
    """Two layers, with heads of 64."""
    names = [f"{part}{layer}" for layer in range(2) for part in ("key", "value")]

    def call(model, ids, mask, positions, *past):
        cache = transformers.DynamicCache()
        for layer in range(2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = model(input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return result.logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    def inputs(run):
        batch, new, old = [(2, 5, 30), (1, 1, 100)][run]
        return {
            "ids": torch.randint(5, 1000, (batch, new)),
            "mask": torch.ones(batch, old + new, dtype=torch.int64),
            "positions": torch.arange(old, old + new).repeat(batch, 1),
        } | {name: torch.randn(batch, key_heads, old, 64) for name in names}

    sizes = {"vocab_size": 8000, "num_hidden_layers": 2, "hidden_size": 768, "num_attention_heads": 12}
    build = from_transformers(kind, call, "AutoModelForCausalLM", **sizes, **options)
    dynamic = {name: [0, 1] for name in ("ids", "mask", "positions")} | {name: [0, 2] for name in names}
    return Architecture(build, inputs, dynamic)


def detector(name, **options):
    def build():
        model = getattr(torchvision.models.detection, name)(weights_backbone=None, num_classes=5, **options)
        return Calling(model, lambda model, x: tuple(model([x])[0].values()))

    def inputs(run):
        return {"x": torch.rand(3, *[(256, 320), (300, 200)][run])}

    return Architecture(build, inputs, {"x": [1, 2]}, ("script",))


def recurrent(kind, **options):
    def build():
        return Calling(kind(80, 256, num_layers=2, batch_first=True, **options), lambda model, x: model(x)[0])

    return Architecture(
        build, lambda run: {"x": torch.randn(*[(8, 50), (1, 77)][run], 80)}, {"x": [0, 1]}, ("script",)
    )


def translation(model, ids, mask):
    return model(input_ids=ids, attention_mask=mask, decoder_input_ids=ids[:, :9], use_cache=False)[0]


def transcription(model, x, ids):
    return model(input_features=x, decoder_input_ids=ids, use_cache=False)[0]


def segmentation(name):
    build = getattr(torchvision.models.segmentation, name)
    return lambda: Calling(build(weights_backbone=None), lambda model, x: model(x)["out"])


SMALL = {"num_hidden_layers": 3, "hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1536}
ARCHITECTURES = {
    "resnet18": convolutional(torchvision.models.resnet18),
    "resnet50": convolutional(from_timm("resnet50"), ("script",)),
    "mobilenet_v3": convolutional(torchvision.models.mobilenet_v3_large, ("script",)),
    "efficientnet": convolutional(from_timm("tf_efficientnet_b0"), ("script",)),
    "shufflenet": convolutional(torchvision.models.shufflenet_v2_x1_0, ("script",)),
    "densenet": convolutional(torchvision.models.densenet121, ("script",)),
    "regnet": convolutional(from_timm("regnety_008"), ("script",)),
    "convnext": convolutional(from_timm("convnext_atto")),
    "inception": fixed_size(from_timm("inception_v3"), 299, ("script",)),
    "vit": fixed_size(from_timm("vit_small_patch16_224", depth=4)),
    "swin": fixed_size(from_timm("swin_tiny_patch4_window7_224", depths=(2, 2, 2, 2))),
    "mobilevit": fixed_size(from_timm("mobilevit_xs"), 256, ("script",)),
    "deeplab": convolutional(segmentation("deeplabv3_mobilenet_v3_large"), ("script",)),
    "mask_rcnn": detector(
        "maskrcnn_resnet50_fpn",
        min_size=224,
        max_size=320,
        rpn_post_nms_top_n_test=50,
        box_detections_per_img=10,
    ),
    "retinanet": detector("retinanet_resnet50_fpn", min_size=224, max_size=320, detections_per_img=20),
    "segformer": convolutional(
        from_transformers("segformer", lambda model, x: model(x).logits, "AutoModelForSemanticSegmentation")
    ),
    "bert": encoder("bert", num_hidden_layers=4),
    "bert_eager": encoder("bert", attn_implementation="eager", **SMALL),
    "deberta": encoder("deberta-v2", ("dynamo",), relative_attention=True, pos_att_type=["c2p"], **SMALL),
    "modernbert": encoder("modernbert", ("dynamo",), pad_token_id=0, **SMALL),
    "t5": Architecture(
        from_transformers("t5", translation, vocab_size=1000, num_layers=2, num_decoder_layers=2),
        tokens,
        {"ids": [0, 1], "mask": [0, 1]},
        ("script",),
    ),
    "gpt2": decoder("gpt2", 12),
    "llama": decoder("llama", 4, num_key_value_heads=4, intermediate_size=2048),
    "whisper": Architecture(
        from_transformers("whisper", transcription, encoder_layers=2, decoder_layers=2),
        lambda run: {"x": torch.randn(1, 80, 3000), "ids": torch.randint(5, 1000, (1, 4 + 9 * run))},
        {"ids": [1]},
        ("dynamo",),
    ),
    "wav2vec2": Architecture(
        from_transformers("wav2vec2", lambda model, x: model(x)[0], num_hidden_layers=2),
        lambda run: {"x": torch.randn(1, 16000 + 7777 * run)},
        {"x": [1]},
    ),
    "lstm": recurrent(torch.nn.LSTM, bidirectional=True),
    "gru": recurrent(torch.nn.GRU),
}


def sentence(run):
    inputs = {name: value.numpy() for name, value in tokens(run).items()}
    return {"input_ids": inputs["ids"], "attention_mask": inputs["mask"], "token_type_ids": 0 * inputs["ids"]}


def phonemes(run):
    count = 30 + 21 * run
    without_noise = np.array([0, 1, 0], np.float32)
    ids = torch.randint(3, 60, (1, count)).numpy()
    return {"input": ids, "input_lengths": np.array([count]), "scales": without_noise}


PUBLISHED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", sentence),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", phonemes),
}


def build(architecture):
    """Fresh norms and layer scales are 0 or 1 throughout, which would hide a mistake in them."""
    model = architecture.build().eval()
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point() and tensor.dim() == 1 and tensor.min() == tensor.max():
            tensor += 0.1 * torch.rand_like(tensor)
        # An untrained ResNet's activations grow so large that a detector's boxes depend on rounding.
        if name.endswith("bn3.weight"):
            tensor *= 0.2
        # Its scores would be so close that their order depends on rounding too.
        if name.endswith("cls_logits.weight"):
            tensor *= 20
    return model


def export(architecture, exporter, path):
    inputs = architecture.inputs(0)
    model = build(architecture)
    axes = {name: architecture.dynamic.get(name, []) for name in inputs}
    if exporter == "dynamo":
        shapes = tuple(dict.fromkeys(own, torch.export.Dim.DYNAMIC) for own in axes.values())
        options = {"dynamic_shapes": (shapes,) if isinstance(model, Calling) else shapes}
    else:
        named = {name: {axis: f"{name}_{axis}" for axis in own} for name, own in axes.items()}
        options = {"dynamic_axes": named, "dynamo": False, "opset_version": 17}
    torch.onnx.export(model, tuple(inputs.values()), path, input_names=list(inputs), verbose=False, **options)


def record(folder, inputs_of):
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    for run in range(2):
        given = inputs_of(run)
        inputs = {value.name: np.asarray(given[value.name]) for value in session.get_inputs()}
        outputs = dict(
            zip((value.name for value in session.get_outputs()), session.run(None, inputs), strict=True)
        )
        write_run(folder / f"{run}.safetensors", inputs, outputs, of_largest=1e-3)
        np.savez(folder / f"{run}.npz", **inputs)


def optimized(source, target):
    model = optimizer.optimize_model(source, "bert", num_heads=12, hidden_size=384, opt_level=0)
    assert model.get_fused_operator_statistics()["Attention"] > 0
    model.save_model_to_file(target)


def in_four_bits(source, target):
    quantizer = MatMulNBitsQuantizer(source, block_size=32)
    quantizer.process()
    quantizer.model.save_model_to_file(target)


def make(folder, write_model, inputs_of, filters):
    if (filters and not any(word in folder.name for word in filters)) or (folder / "1.npz").exists():
        return
    print(folder.name, flush=True)
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    write_model(folder / "model.onnx")
    record(folder, inputs_of)


def main(root, *filters):
    warnings.simplefilter("ignore")
    for name, (repository, file, inputs_of) in PUBLISHED.items():

        def download(path, repository=repository, file=file):
            shutil.copyfile(hf_hub_download(repository, file), path)

        make(Path(root, name), download, inputs_of, filters)
    for rewrite in (optimized, in_four_bits):

        def write_rewritten(path, rewrite=rewrite):
            rewrite(hf_hub_download(*PUBLISHED["minilm"][:2]), str(path))

        make(Path(root, f"minilm.{rewrite.__name__}"), write_rewritten, sentence, filters)
    for name, architecture in ARCHITECTURES.items():
        for exporter in architecture.exporters:

            def write(path, architecture=architecture, exporter=exporter):
                export(architecture, exporter, path)

            make(Path(root, f"{name}.{exporter}"), write, architecture.inputs, filters)


if __name__ == "__main__":
    main(*sys.argv[1:])
