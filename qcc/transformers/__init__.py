"""qcc in transformers: quantizing while loading, saving, and running others' quantized checkpoints.

Importing it lets `from_pretrained` open the folders that qcc saved. It needs the extra `transformers`.
"""

try:
    from qcc.transformers._config import QccConfig, folder_config
    from qcc.transformers._folder import folder_tensors
    from qcc.transformers._load import load
    from qcc.transformers._quantizer import attach
except ModuleNotFoundError as error:
    if error.name not in ("torch", "tqdm", "transformers", "gguf"):
        raise
    raise ModuleNotFoundError(
        f'qcc.transformers needs {error.name}; install it with pip install "qcc[transformers]"',
        name=error.name,
    ) from None

__all__ = ["QccConfig", "attach", "folder_config", "folder_tensors", "load"]
