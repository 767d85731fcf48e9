"""Holds Kiln against Python's libraries: files both ways, and the results of GPT-2, Llama and ResNet.

`./dev oracle` calls this. It needs torch, numpy, safetensors, transformers, torchvision and pillow.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file

TOLERANCE = 1e-3
TEXT = "It's 2,026\u00bd o'clock in K\u00f6ln:\t\u65e5\u672c\u8a9e \U0001f525  e\u0301\u00a0they'll   go.\n\n <|endoftext|>On "
Verdicts = Iterator[tuple[str, bool]]


class Kiln:
    def __init__(self, build: Path, device: str, scratch: Path) -> None:
        self.command = [str(build / "tests/oracle/kiln_oracle"), "--device", device]
        self.llama = [str(build / "examples/llama"), "generate", "--device", device, "--bits", "32", "--ids"]
        self.scratch = scratch

    def __call__(self, task: str, a: object, b: object, out: str) -> Path:
        subprocess.run([*self.command, task, str(a), str(b), str(self.scratch / out)], check=True)
        return self.scratch / out

    def array(self, values: np.ndarray) -> Path:
        np.save(self.scratch / "input.npy", values)
        return self.scratch / "input.npy"


def same(a: dict, b: dict) -> bool:
    return a.keys() == b.keys() and all(
        a[key].dtype == b[key].dtype and a[key].shape == b[key].shape and bool((a[key] == b[key]).all()) for key in a
    )


def files(kiln: Kiln) -> Verdicts:
    dtypes = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64".split()
    tensors = {
        f"{dtype} {list(shape)}": (torch.rand(shape) * 100).floor().to(getattr(torch, dtype))
        for dtype in dtypes
        for shape in [(), (0, 3), (3, 5, 2)]
    }
    source = kiln.scratch / "python.safetensors"
    save_file(tensors, source, {"note": "odd"})
    yield "safetensors both ways", same(load_file(kiln("copy", source, "-", "kiln.safetensors")), tensors)
    index = kiln("copy", source, "-", "model.safetensors.index.json")
    homes = json.loads(index.read_text())["weight_map"]
    yield "shards", same({name: load_file(kiln.scratch / file)[name] for name, file in homes.items()}, tensors)

    arrays = {name: tensor.numpy() for name, tensor in tensors.items() if tensor.dtype != torch.bfloat16}
    for save, name in [(np.savez, "stored.npz"), (np.savez_compressed, "compressed.npz")]:
        save(kiln.scratch / "python.npz", **arrays)
        yield f"{name} both ways", same(dict(np.load(kiln("copy", kiln.scratch / "python.npz", "-", name))), arrays)
    values = np.arange(24.0).reshape(2, 3, 4)
    for version in (1, 2, 3):
        with open(kiln.scratch / "python.npy", "wb") as file:
            np.lib.format.write_array(file, np.asfortranarray(values.astype(">f8")), (version, 0))
        back = np.load(kiln("copy", kiln.scratch / "python.npy", "-", "kiln.npy"))
        yield f"npy {version}, Fortran order, big-endian", same({"": back}, {"": values})


def logits(name: str, got: np.ndarray, want: torch.Tensor) -> tuple[str, bool]:
    error = float((torch.from_numpy(got) - want).abs().max() / want.abs().max())
    return f"{name}: logits differ by {error:.1e} of the largest", error <= TOLERANCE


def gpt2(kiln: Kiln, folder: Path | None) -> Verdicts:
    from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

    if folder is None:
        folder = kiln.scratch / "gpt2"
        # Wider than the default, whose model repeats one token.
        GPT2LMHeadModel(GPT2Config(initializer_range=0.1)).save_pretrained(folder)
        prompt = torch.randint(50257, (1, 20))
    else:
        tokenizer = AutoTokenizer.from_pretrained(folder)
        text = TEXT + Path(__file__).read_text()
        (kiln.scratch / "text.txt").write_text(text, encoding="utf-8")
        tokens = np.load(kiln("tokenize", folder, kiln.scratch / "text.txt", "tokens.npy"))
        yield f"GPT-2: the tokenizer on {len(tokens)} tokens", tokens.tolist() == tokenizer(text).input_ids
        prompt = tokenizer("A kiln is an oven in which potters", return_tensors="pt").input_ids
    model = GPT2LMHeadModel.from_pretrained(folder).eval()
    got = np.load(kiln("gpt2", folder, kiln.array(prompt.numpy()), "gpt2.npz"))
    yield logits("GPT-2", got["logits"], model(prompt).logits)
    tokens = prompt
    for _ in range(50):
        tokens = torch.cat([tokens, model(tokens).logits[:, -1:].argmax(-1)], 1)
    want = tokens[0, -50:].tolist()
    yield f"GPT-2: 50 greedy tokens, {len(set(want))} of them different", got["tokens"].tolist() == want


def llama_folders(kiln: Kiln, published: Path) -> Iterator[Path]:
    """The published model, and small random ones with its tokenizer and with the settings that it lacks."""
    from transformers import AutoConfig, AutoModelForCausalLM

    yield published
    scaled = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    scaled |= {"original_max_position_embeddings": 64, "rope_theta": 5e5}
    sizes = {"vocab_size": 49152, "hidden_size": 128, "intermediate_size": 200, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2}
    for kind, settings in [("llama", {"rope_scaling": scaled, "head_dim": 48}), ("qwen2", {}), ("mistral", {})]:
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **sizes, **settings))
        for weight in model.parameters():
            weight.add_(0.1 * torch.randn_like(weight))
        model.save_pretrained(kiln.scratch / kind, max_shard_size="10MB")
        (kiln.scratch / kind / "tokenizer.json").write_bytes((published / "tokenizer.json").read_bytes())
        yield kiln.scratch / kind


def llama(kiln: Kiln, published: Path) -> Verdicts:
    from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

    # AutoTokenizer would replace some of the file's steps by those of its class.
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(published / "tokenizer.json"))
    texts = ["A kiln is an oven in which potters", TEXT, "def mean(values):\n    return sum(values) / len(values)\n\ndef "]
    for folder in llama_folders(kiln, published):
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
        for text in texts:
            command = [*kiln.llama, str(folder), "--prompt", text, "--tokens", "60"]
            got = [int(word) for word in subprocess.run(command, check=True, capture_output=True).stdout.split()]
            prompt = torch.tensor([tokenizer(text).input_ids])
            want = model.generate(prompt, max_new_tokens=60, do_sample=False)[0].tolist()
            if want[-1] == model.config.eos_token_id:
                want.pop()
            yield f"{model.config.model_type}: a prompt of {prompt.numel()} tokens and its greedy sequel", got == want


def resnet(kiln: Kiln, folder: Path | None, architecture: str) -> Verdicts:
    import torchvision

    model = torchvision.models.get_model(architecture)
    images = torch.randn(2, 3, 224, 224)
    if folder is None:
        folder = kiln.scratch / architecture
        folder.mkdir()
        model(images)  # Moves the running statistics.
        save_file(model.state_dict(), folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps({"architecture": architecture, "num_classes": 1000}))
    model.load_state_dict(load_file(folder / "model.safetensors"))
    yield logits(architecture, np.load(kiln("resnet", folder, kiln.array(images.numpy()), "out.npy")), model.eval()(images))


def download(name: str) -> Path:
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=["*.json", "merges.txt", "model.safetensors"], ignore_patterns="*/*"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--random", action="store_true", help="weights that PyTorch makes now, and no download")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    failures = 0
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        kiln = Kiln(arguments.build, arguments.device, Path(scratch))
        for verdicts in (
            files(kiln),
            gpt2(kiln, None if arguments.random else download("openai-community/gpt2")),
            () if arguments.random else llama(kiln, download("HuggingFaceTB/SmolLM2-135M-Instruct")),
            resnet(kiln, None if arguments.random else download("timm/resnet18.a1_in1k"), "resnet18"),
            resnet(kiln, None, "resnet50"),
        ):
            for text, holds in verdicts:
                print("ok    " if holds else "FAILED", text, flush=True)
                failures += not holds
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
