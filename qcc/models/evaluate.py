"""Measuring quantized models beside their float one: size, perplexity, KL divergence and speed."""

from __future__ import annotations

import time
from typing import Any, NamedTuple

import torch
from transformers import GenerationConfig, PreTrainedModel

from qcc.models.errors import trying_to
from qcc.torch.progress import Progress

GENERATED, ROUNDS = 24, 3  # for timing
# The float model's predictions for a long text would fill the memory, so it makes the rest again.
MOST_KEPT_BYTES = 2 << 30


class Result(NamedTuple):
    name: str
    megabytes: float
    bits: float  # for each of the float model's weights
    perplexity: float
    divergence: float
    speed: float  # in tokens a second
    speedup: float


class Judge:
    """Compares models with a float one, whose own figures are `result`."""

    def __init__(self, model: PreTrainedModel, windows: torch.Tensor, name: str, size: int) -> None:
        self._model, self._windows = model, windows
        self._weights = sum(tensor.numel() for tensor in model.parameters())
        self._kept: list[torch.Tensor] = []
        self.result = self.measure(name, model, size)

    def measure(self, name: str, model: PreTrainedModel, size: int) -> Result:
        """Scores and times `model`, which takes `size` bytes."""
        with trying_to(f"run the {name} model"):
            quality = self._quality(name, model)
            speeds = _speeds([model] if model is self._model else [model, self._model], self._windows[:1, :1])
        return Result(name, size / 1e6, 8 * size / self._weights, *quality, speeds[0], speeds[0] / speeds[-1])

    def _quality(self, name: str, model: PreTrainedModel) -> tuple[float, float]:
        """Gives the perplexity, and the mean KL divergence from the float model."""
        loss = divergence = torch.zeros((), dtype=torch.float64)
        bar = Progress(self._windows, desc=f"scoring {name}", unit="window", leave=False, disable=None)
        for number, window in enumerate(bar):
            exact = self._exact(number)
            found = exact if model is self._model else _predict(model, window)
            loss = loss - found.gather(1, window[1:, None]).sum()
            divergence = divergence + torch.where(exact.isinf(), 0, exact.exp() * (exact - found)).sum()
        count = self._windows[:, 1:].numel()
        return float((loss / count).exp()), float(divergence / count)

    def _exact(self, number: int) -> torch.Tensor:
        if number < len(self._kept):
            return self._kept[number]
        exact = _predict(self._model, self._windows[number])
        if (number + 1) * exact.nbytes <= MOST_KEPT_BYTES:
            self._kept.append(exact)
        return exact


@torch.no_grad()
def _predict(model: PreTrainedModel, window: torch.Tensor) -> torch.Tensor:
    """Gives the logarithms of the probabilities of all words, for each token but the first."""
    logits: torch.Tensor = model(window[None, :-1], use_cache=False).logits[0]
    return logits.float().log_softmax(-1)


def _speeds(models: list[Any], prompt: torch.Tensor) -> list[float]:
    """Gives the tokens a second of greedy generation. The models take turns, and the best round counts."""
    # It has no token that ends a text, and none of a model's own penalties.
    plain = GenerationConfig(max_new_tokens=GENERATED, pad_token_id=0)  # type: ignore[no-untyped-call]
    best = [0.0] * len(models)
    for _ in range(ROUNDS):
        for number, model in enumerate(models):
            model.generation_config = plain
            start = time.perf_counter()
            made = model.generate(prompt, attention_mask=torch.ones_like(prompt)).numel() - prompt.numel()
            best[number] = max(best[number], made / (time.perf_counter() - start))
    return best
