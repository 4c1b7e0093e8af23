"""SmolLM2 in transformers, with its layers quantized by qcc and by the other libraries that do that."""

import platform
from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.contest import Contest, Contestant, Target, timed_row
from benchmarks.data import REAL_MODEL
from benchmarks.model import TRAINED, download, text_tokens
from benchmarks.rows import Setting
from benchmarks.timing import Call

PROMPT, GENERATED = 128, 16  # tokens
FACTORS = {"prompt": 1.15, "generation": 2}
# The errors of the logits, as a share of them, beside the float model's.
TOLERANCES = {"q8_0": 0.1, "q4_0": 0.6}


def _contestant(task: str, quantize: Callable[[Any], Any], setting: Setting) -> Call:
    import torch
    from transformers import AutoModelForCausalLM

    model = quantize(AutoModelForCausalLM.from_pretrained(download(REAL_MODEL), dtype=torch.float32))
    tokens = torch.from_numpy(text_tokens(TRAINED, PROMPT)).long()[None]
    options = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}

    @torch.inference_mode()
    def call() -> Any:
        if task == "prompt":
            return model(tokens).logits[0, -1].float()
        lengths = {"min_new_tokens": GENERATED, "max_new_tokens": GENERATED}
        return model.generate(tokens[:, :1], **lengths, **options).logits[0].float()

    return call


def _in_qcc(format: str, model: Any) -> Any:
    from qcc.torch import quantize_

    quantize_(model, format, progress=False)
    return model


def contest(format: str, task: str) -> Contest:
    import torch

    from benchmarks.peers import quantizers

    def peer(quantize: Callable[..., Any], **options: Any) -> Contestant:
        return partial(_contestant, task, partial(quantize, **options))

    engines = ("x86", "onednn") if platform.machine() == "x86_64" else ("qnnpack",)
    exact, clipping = {}, {}
    for engine in engines:
        if quantizers.clips(engine):
            clipping[f"dynamic int8, {engine}, which clips"] = peer(quantizers.dynamic_int8, engine=engine)
        else:
            exact[f"dynamic int8, {engine}"] = peer(quantizers.dynamic_int8, engine=engine)
    targets = [
        Target(FACTORS[task], exact, is_same_work=False),
        Target(None, clipping, is_same_work=False),
        Target(None, {"float32": peer(lambda model: model)}, TOLERANCES[format]),
    ]
    if task == "generation":
        others = {
            "torchao, int8": peer(quantizers.torchao_int8, dtype=torch.float32),
            "torchao, int4": peer(quantizers.torchao_int4, dtype=torch.bfloat16),
            "bitsandbytes, NF4": peer(quantizers.bitsandbytes_nf4, dtype=torch.bfloat16),
        }
        targets.append(Target(1, others, is_same_work=False))
    ours = partial(_contestant, task, partial(_in_qcc, format))
    # A shift of all logits changes no probability.
    return Contest(ours, targets, PROMPT if task == "prompt" else GENERATED, lambda y: y - y.mean())


DESCRIPTION = (
    "SmolLM2-135M in transformers, after `quantize_`. The time is for one token, "
    f"of a prompt of {PROMPT} with all its logits, or of {GENERATED} from `generate`. "
    "The peers round otherwise, so only the float model's logits are compared. "
    "An engine of torch's dynamic int8 that clips sums on this CPU is shown apart."
)
ROWS = [
    timed_row(f"transformers/{format}/{task}", DESCRIPTION, contest, format, task)
    for format, task in (("q8_0", "prompt"), ("q4_0", "prompt"), ("q4_0", "generation"))
]
