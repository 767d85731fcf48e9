"""Compares Kiln with llama.cpp on the CPU, on a Hugging Face Llama folder, at 16, 8 and 4 bits a weight.

llama.cpp's programs are taken from PATH. Each side has a thread for each core that this process may use, so
`taskset` sets their number.
"""

import argparse
import hashlib
import json
import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from report import number
from results import BenchmarkError

PEER_PROGRAMS = "llama-bench", "llama-perplexity", "llama-quantize"
PEER_TYPES = {16: "BF16", 8: "Q8_0", 4: "Q4_0"}
PROMPT_TOKENS = 512
NEW_TOKENS = 128
CONTEXT = 512
THREADS = len(os.sched_getaffinity(0))
# Each has the name of its rate in Kiln's output.
PHASES = {"Prompt": "prompt_tokens_per_second", "Generation": "tokens_per_second"}


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a whole number of 1 or more, got '{text}'")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev llama", description=__doc__)
    add = parser.add_argument
    add("program", type=Path, help=argparse.SUPPRESS)
    add("folder", type=Path, metavar="FOLDER", help="the model")
    cache = Path(__file__).resolve().parent.parent / "build/gguf"
    add("--cache", type=Path, default=cache, metavar="DIR", help="where the converted models are kept")
    add("--rounds", type=positive, default=5, metavar="N", help="turns of each side (default: 5)")
    add("--text", type=Path, metavar="FILE", help="also compare the perplexities of this text")
    add("--chunks", type=positive, default=24, metavar="N", help=f"runs of {CONTEXT} tokens (default: 24)")
    return parser.parse_args()


def run(*command: object) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode != 0:
        raise failure("failed", done)
    return done


def failure(what: str, done: subprocess.CompletedProcess[str]) -> BenchmarkError:
    return BenchmarkError("\n".join([f"{what}: {shlex.join(done.args)}", *done.stderr.splitlines()[-5:]]))


def find_in_output(pattern: str, *command: object) -> str:
    """Returns the pattern's group."""
    done = run(*command)
    if found := re.search(pattern, f"{done.stdout}\n{done.stderr}", re.MULTILINE):
        return found[1]
    raise failure("no result", done)


def peer_models(folder: Path, cache: Path) -> dict[int, Path]:
    """Gives the GGUF file for each number of bits, and makes those that the cache lacks."""
    sources = sorted([*folder.glob("*.json"), *folder.glob("*.safetensors")])
    stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in sources]
    stem = f"{folder.resolve().name}-{hashlib.sha256(repr(stamps).encode()).hexdigest()[:8]}"
    files = {bits: cache / f"{stem}-{kind}.gguf" for bits, kind in PEER_TYPES.items()}
    cache.mkdir(parents=True, exist_ok=True)
    for bits, file in files.items():
        if file.exists():
            continue
        print(f"Writing {file}", file=sys.stderr)
        unfinished = file.with_suffix(".partial")
        if bits == 16:
            # Only the conversion needs packages.
            try:
                from llama_gguf import convert
            except ModuleNotFoundError as error:
                raise BenchmarkError(f"{sys.executable} has no {error.name}: see KILN_PYTHON") from error
            convert(folder, unfinished)
        else:
            run("llama-quantize", files[16], unfinished, PEER_TYPES[bits], THREADS)
        unfinished.rename(file)
    return files


def describe_peer(model: Path) -> str:
    """Names the instruction sets of llama.cpp's build, since a packaged one may lack the CPU's."""
    options = "-m", model, "-t", THREADS, "-c", 16, "--chunks", 1, "-p", "word " * 64
    features = re.findall(r"(\w+) = 1", find_in_output(r"\| CPU : (.*)", "llama-perplexity", *options))
    description = f"llama.cpp is built with {', '.join(features)}."
    flags = Path("/proc/cpuinfo").read_text().split()
    wide_sets = {"avx2": "AVX2", "avx512f": "AVX512", "asimddp": "DOTPROD"}
    if unused := [name for flag, name in wide_sets.items() if flag in flags and name not in features]:
        description += (
            f" **It leaves this CPU's {' and '.join(unused)} unused, so the speeds are no fair comparison:"
            " build it with GGML_NATIVE=ON.**"
        )
    return description


def kiln_rates(program: Path, folder: Path, bits: int) -> dict[str, float]:
    options = "--bits", bits, "--prompt-tokens", PROMPT_TOKENS, "--tokens", NEW_TOKENS, "--device", "cpu"
    record = json.loads(find_in_output(r"^(\{.*\})$", program, "speed", folder, *options))
    return {phase: record[key] for phase, key in PHASES.items()}


def peer_rates(model: Path, flash_attention: bool) -> dict[str, float]:
    sizes = "-p", PROMPT_TOKENS, "-n", NEW_TOKENS
    options = "-t", THREADS, "-ngl", 0, "-fa", int(flash_attention), "-r", 1, "-o", "json"
    tests = json.loads(run("llama-bench", "-m", model, *sizes, *options).stdout)
    return {"Prompt" if test["n_prompt"] else "Generation": test["avg_ts"] for test in tests}


def compare_speeds(program: Path, folder: Path, models: dict[int, Path], rounds: int) -> None:
    print("| Bits | Phase | Kiln, tokens/s | llama.cpp, tokens/s | Its flash attention | Speed-up |")
    print("|---|---|---|---|---|---|")
    for bits, model in models.items():
        turns: dict[str, list[dict[str, float]]] = defaultdict(list)
        for _ in range(rounds):
            turns["on"].append(peer_rates(model, flash_attention=True))
            turns["Kiln"].append(kiln_rates(program, folder, bits))
            turns["off"].append(peer_rates(model, flash_attention=False))
        for phase in PHASES:
            medians = {side: statistics.median(rates[phase] for rates in turns[side]) for side in turns}
            own = medians.pop("Kiln")
            peer, flash = max((rate, side) for side, rate in medians.items())
            cells = str(bits), phase, number(own), number(peer), flash, f"{own / peer:.2f}"
            print(f"| {' | '.join(cells)} |", flush=True)


def kiln_perplexity(program: Path, folder: Path, bits: int, text: Path, chunks: int) -> float:
    options = "--bits", bits, "--context", CONTEXT, "--chunks", chunks, "--device", "cpu"
    return float(find_in_output(r"^perplexity (\S+)", program, "perplexity", folder, text, *options))


def peer_perplexity(model: Path, text: Path, chunks: int) -> float:
    # Without --no-escape it would replace the text's backslash sequences.
    options = "-f", text, "--no-escape", "-c", CONTEXT, "--chunks", chunks, "-t", THREADS
    return float(find_in_output(r"Final estimate: PPL = (\S+)", "llama-perplexity", "-m", model, *options))


def compare_perplexities(
    program: Path, folder: Path, models: dict[int, Path], text: Path, chunks: int
) -> None:
    print("\n| Bits | Kiln's perplexity | Rise | llama.cpp's perplexity | Rise |\n|---|---|---|---|---|")
    found: dict[int, tuple[float, float]] = {}
    for bits, model in models.items():
        found[bits] = (
            kiln_perplexity(program, folder, bits, text, chunks),
            peer_perplexity(model, text, chunks),
        )
        sides = zip(found[bits], found[16], strict=True)
        cells = (f"{value:.4f} | {'' if bits == 16 else f'{value / base - 1:+.2%}'}" for value, base in sides)
        print(f"| {bits} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    given = parse_arguments()
    if missing := [name for name in PEER_PROGRAMS if not shutil.which(name)]:
        raise BenchmarkError(f"PATH lacks llama.cpp's {', '.join(missing)}")
    for file in filter(None, (given.folder / "config.json", given.text)):
        if not file.is_file():
            raise BenchmarkError(f"there is no file {file}")
    program = given.program.absolute()
    models = peer_models(given.folder, given.cache)
    print(f"{given.folder.resolve().name}, {THREADS} threads. {describe_peer(models[4])}\n", flush=True)
    compare_speeds(program, given.folder, models, given.rounds)
    if given.text:
        compare_perplexities(program, given.folder, models, given.text, given.chunks)


if __name__ == "__main__":
    try:
        main()
    except (BenchmarkError, OSError) as error:
        sys.exit(f"error: {error}")
