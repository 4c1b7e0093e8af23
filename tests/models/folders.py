"""Reading and changing the files of a model."""

import json

from safetensors.torch import load_file, save_file


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def tensors_in(folder):
    return {
        key: t.clone() for path in folder.glob("model*.safetensors") for key, t in load_file(path).items()
    }


def change_tensors(folder, changes):
    """Puts all the tensors in one file. `None` leaves one out."""
    tensors = tensors_in(folder) | changes
    for path in folder.glob("model*.safetensors*"):
        path.unlink()
    save_file(
        {key: t.contiguous() for key, t in tensors.items() if t is not None}, folder / "model.safetensors"
    )


def change_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
