"""Measuring quantized models beside their float one: size, perplexity, KL divergence and speed."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from transformers import GenerationConfig, PreTrainedModel

from qcc.torch._progress import Progress

GENERATED, ROUNDS = 24, 3  # for timing


class Result(NamedTuple):
    name: str
    megabytes: float
    bits: float  # for each of the float model's weights
    perplexity: float
    divergence: float
    speed: float  # in tokens a second
    speedup: float


class Judge:
    """It runs the float model once, and keeps its predictions. `result` is that model's own."""

    def __init__(self, model: PreTrainedModel, windows: torch.Tensor, name: str, size: int) -> None:
        self._model, self._windows = model, windows
        self._weights = sum(tensor.numel() for tensor in model.parameters())
        self._exact = list(self._predict(model, name))
        self.result = self._score(name, model, size, iter(self._exact))

    def measure(self, name: str, model: PreTrainedModel, size: int) -> Result:
        """`size` is in bytes."""
        return self._score(name, model, size, self._predict(model, name))

    def _score(
        self, name: str, model: PreTrainedModel, size: int, predicted: Iterator[torch.Tensor]
    ) -> Result:
        loss = divergence = torch.zeros((), dtype=torch.float64)
        for found, exact, window in zip(predicted, self._exact, self._windows, strict=True):
            loss = loss - found.gather(1, window[1:, None]).sum()
            divergence = divergence + torch.where(exact.isinf(), 0, exact.exp() * (exact - found)).sum()
        count = self._windows[:, 1:].numel()
        speeds = _speeds([model] if model is self._model else [model, self._model], self._windows[:1, :1])
        quality = float((loss / count).exp()), float(divergence / count)
        return Result(name, size / 1e6, 8 * size / self._weights, *quality, speeds[0], speeds[0] / speeds[-1])

    @torch.no_grad()
    def _predict(self, model: PreTrainedModel, name: str) -> Iterator[torch.Tensor]:
        """Gives each window's logarithms of the probabilities of all words, for each token but the first."""
        for window in Progress(
            self._windows, desc=f"scoring {name}", unit="window", leave=False, disable=None
        ):
            yield model(window[None, :-1], use_cache=False).logits[0].float().log_softmax(-1)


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
