"""Tries weight formats in a language model: their size, their quality and their speed.

It needs the extra `models`. A .q file must have an op NAME_encode, and NAME_linear_int8 or NAME_linear.
"""

import argparse
import copy
import math
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from matplotlib.figure import Figure
from transformers import AutoModelForCausalLM, AutoTokenizer

import qcc
from qcc.torch import FORMATS, QuantizedLinear, quantize_

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = Path(qcc.__file__).parent / "models" / "alice.txt"
WINDOW = 512  # tokens that are scored together
GENERATED, ROUNDS = 24, 4  # for timing


class Result(NamedTuple):
    name: str
    bits: float
    perplexity: float
    divergence: float
    speed: float
    speedup: float


def find_formats(wanted: str) -> Iterator[tuple[str, Any]]:
    """Names, each with what `quantize_` takes for it."""
    if wanted.lower() in FORMATS:
        yield wanted.lower(), wanted
        return
    if not wanted.endswith(".q"):
        raise ValueError(f"{wanted} is neither a .q file nor one of {', '.join(FORMATS)}")
    ops, library = qcc.load(wanted), qcc.compile("use std")
    names = [op.removesuffix("_encode") for op in ops if op.endswith("_encode") and op not in library]
    if not names:
        raise ValueError(f"{wanted} has no op NAME_encode, with a NAME that the library lacks")
    for name in names:
        linears = [op for op in (f"{name}_linear_int8", f"{name}_linear") if op in ops]
        if not linears:
            raise ValueError(f"{wanted} has {name}_encode, but no {name}_linear_int8 or {name}_linear")
        yield name, (ops[f"{name}_encode"], ops[linears[0]])


def bits_per_weight(model: Any) -> float:
    """Counts every matrix but the embeddings, so that those which stay in floats show, such as experts."""
    size = count = 0
    for layer in model.modules():
        if isinstance(layer, QuantizedLinear):
            size, count = size + layer.encoded_nbytes, count + layer.in_features * layer.out_features
        elif not isinstance(layer, torch.nn.Embedding):
            for weights in layer.parameters(recurse=False):
                if weights.ndim > 1:
                    size, count = size + weights.nbytes, count + weights.numel()
    return 8 * size / count


def predict(model: Any, windows: list[Any]) -> Any:
    """The logarithms of the probabilities of all words, for each token but a window's first."""
    return torch.cat([model(window[None, :-1]).logits[0].log_softmax(-1) for window in windows])


def tokens_per_second(models: list[Any], prompt: Any) -> list[float]:
    """In greedy generation. The models take turns, and each one's best counts."""
    best = [math.inf] * len(models)
    for _ in range(ROUNDS):
        for number, model in enumerate(models):
            start = time.perf_counter()
            model.generate(prompt[None], min_new_tokens=GENERATED, max_new_tokens=GENERATED, do_sample=False)
            best[number] = min(best[number], time.perf_counter() - start)
    return [GENERATED / seconds for seconds in best]


@torch.inference_mode()
def measure(model: Any, tokens: Any, formats: list[tuple[str, Any]]) -> Iterator[Result]:
    """The float model's result comes first."""
    windows = [window for window in tokens.split(WINDOW) if len(window) > 1]
    following = torch.cat([window[1:] for window in windows])
    exact = predict(model, windows)

    def result(name: str, tried: Any, predicted: Any) -> Result:
        perplexity = torch.nn.functional.nll_loss(predicted, following).exp()
        divergence = torch.nn.functional.kl_div(predicted, exact, reduction="batchmean", log_target=True)
        speeds = tokens_per_second([tried] if tried is model else [tried, model], tokens[:1])
        quality = float(perplexity), float(divergence)
        return Result(name, bits_per_weight(tried), *quality, speeds[0], speeds[0] / speeds[-1])

    yield result("f32", model, exact)
    for name, format in formats:
        twin = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})
        quantize_(twin, format, keep_encoded=False, progress=sys.stderr.isatty())
        yield result(name, twin, predict(twin, windows))


def plot(results: list[Result], title: str, path: Path) -> None:
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    axes.set(title=title, xlabel="bits per weight", ylabel="KL divergence from f32 (nats)", yscale="log")
    axes.margins(0.15)
    axes.grid(alpha=0.3)
    for result in results:
        place = result.bits, result.divergence
        axes.plot(*place, "o")
        axes.annotate(result.name, place, xytext=(6, -3), textcoords="offset points", fontsize=8)
    figure.savefig(path, dpi=150)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("formats", nargs="+", metavar="FORMAT", help=f"a .q file, or one of {', '.join(FORMATS)}")
    add("--model", default=MODEL, help=f"a folder, or a hub's name (default: {MODEL})")
    add("--text", type=Path, default=TEXT, help="what to score (default: the start of Alice in Wonderland)")
    add("--tokens", type=int, default=2048, help="the most tokens of the text to score (default: 2048)")
    add("--plot", type=Path, default=Path("formats.png"), help="quality against size (default: formats.png)")
    arguments = parser.parse_args()
    if arguments.plot.suffix not in (".png", ".svg", ".pdf") or not arguments.plot.parent.is_dir():
        parser.error("--plot must be a .png, .svg or .pdf file in a folder that exists")
    try:
        formats = [format for wanted in arguments.formats for format in find_formats(wanted)]
        text = arguments.text.read_text("utf-8")
        tokens = AutoTokenizer.from_pretrained(arguments.model).encode(text)[: max(arguments.tokens, 0)]
        if len(tokens) < 2:
            raise ValueError("there must be at least two tokens to score")
        model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
        print(f"{arguments.model}, {len(tokens)} tokens of {arguments.text.name}")
        print(f"{'format':<12} bits/weight  perplexity  KL divergence  tokens/s  against f32")
        results = []
        for result in measure(model, torch.tensor(tokens), formats):
            print("{:<12} {:11.2f} {:11.2f} {:14.4f} {:9.1f} {:10.2f} x".format(*result), flush=True)
            results.append(result)
        plot(results[1:], arguments.model, arguments.plot)
    except (OSError, ValueError, qcc.Error) as error:
        sys.exit(str(error))
    print(f"the plot is in {arguments.plot}")


if __name__ == "__main__":
    main()
