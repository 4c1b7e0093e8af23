"""Making `save_pretrained` right for the models of transformers that `quantize_` has changed.

Left to itself, transformers would write a folder that comes back with random layers.
"""

from __future__ import annotations

import functools
import gc
import importlib
import itertools
import sys
from collections.abc import Iterable
from typing import NoReturn

from torch import nn


def teach_to_save(root: nn.Module, layers: Iterable[nn.Module]) -> None:
    """Gives qcc's quantizer to each such model that has any of the layers, in `root` or around it."""
    if not (modeling := sys.modules.get("transformers.modeling_utils")):
        return
    # A module does not know its owners, and `root` may be only a part of a model, such as its list of layers.
    alive = itertools.chain(root.modules(), gc.get_objects())
    models = {each for each in alive if issubclass(type(each), modeling.PreTrainedModel)}
    new = set(layers)
    for model in models:
        if "_modules" in vars(model) and not new.isdisjoint(model.modules()):
            try:
                importlib.import_module("qcc.transformers").attach(model)
            except ImportError as error:
                vars(model)["save_pretrained"] = functools.partial(_refuse, str(error))


def _refuse(cause: str, *args: object, **kwargs: object) -> NoReturn:
    raise ImportError(f"saving a quantized model needs qcc's extra transformers: {cause}")
