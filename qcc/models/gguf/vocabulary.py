"""A tokenizer in llama.cpp's terms: a byte-level BPE or SentencePiece's, with the chat templates."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any, NoReturn

from gguf import GGUFWriter, TokenType

import qcc
from qcc.models.errors import reading
from qcc.models.text import load_tokenizer

Json = dict[str, Any]

_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"  # SentencePiece's
_GPT2 = "ByteLevel"  # it has GPT-2's pattern built in
_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED_WORDS = rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*|"
_SIGNS, _BLANKS = r"| ?[^\s\p{L}\p{N}]+", r"|\s*[\r\n]+|\s+(?!\S)|\s+"
# llama.cpp knows each way of splitting a text into words by a name.
SPLITTERS = {
    (_GPT2,): "gpt-2",
    ("Digits", _GPT2): "smollm",
    (_WORDS + r"\p{N}{1,3}" + _SIGNS + r"[\r\n]*" + _BLANKS,): "llama-bpe",
    (_WORDS + r"\p{N}" + _SIGNS + r"[\r\n]*" + _BLANKS,): "qwen2",
    (_CASED_WORDS + r"\p{N}" + _SIGNS + r"[\r\n/]*" + _BLANKS,): "tekken",
}


def add_vocabulary(writer: GGUFWriter, folder: Path, size: int) -> None:
    """Adds the tokenizer. `size` is the number of embeddings, which may be more than there are tokens."""
    tokenizer = load_tokenizer(folder)
    with reading(f"the tokenizer in {folder}"):
        # The file comes first, since transformers replaces some of its steps with those of a class.
        path = folder / "tokenizer.json"
        steps = json.loads(path.read_bytes() if path.exists() else tokenizer.backend_tokenizer.to_str())
        if (kind := steps["model"].get("type", "BPE")) != "BPE":
            _refuse(f"a {kind} model")
        merges = [pair.split(" ") if isinstance(pair, str) else pair for pair in steps["model"]["merges"]]
        is_sentencepiece = bool(steps["model"].get("byte_fallback"))
        words, kinds = _words(tokenizer, size, is_sentencepiece)
        if is_sentencepiece:
            _add_sentencepiece(writer, steps, merges, words)
        else:
            _add_byte_level(writer, steps, merges)
    writer.add_token_list(words)
    writer.add_token_types(kinds)
    writer.add_bool("tokenizer.ggml.clean_spaces", bool(tokenizer.clean_up_tokenization_spaces))

    for role in ("bos", "eos", "unk", "pad"):
        if (token := getattr(tokenizer, f"{role}_token_id")) is not None and token < size:
            getattr(writer, f"add_{role}_token_id")(token)
    bare, whole = tokenizer.encode("a", add_special_tokens=False), tokenizer.encode("a")
    writer.add_add_bos_token(whole[:1] == [tokenizer.bos_token_id] != bare[:1])
    writer.add_add_eos_token(whole[-1:] == [tokenizer.eos_token_id] != bare[-1:])
    if isinstance(templates := tokenizer.chat_template, dict):
        writer.add_chat_template([{"name": name, "template": text} for name, text in templates.items()])
    elif templates:
        writer.add_chat_template(templates)


def _words(tokenizer: Any, size: int, is_sentencepiece: bool) -> tuple[list[str], list[TokenType]]:
    words, kinds = [f"[PAD{number}]" for number in range(size)], [TokenType.UNUSED] * size
    added = tokenizer.added_tokens_decoder
    for word, number in tokenizer.get_vocab().items():
        if number >= size:
            if number in added:  # such as a token for padding that was added, and never trained
                continue
            raise ValueError(f"it has more tokens than the model's {size}")
        if number not in added:
            is_byte = is_sentencepiece and re.fullmatch(r"<0x[0-9A-F]{2}>", word)
            kind = TokenType.BYTE if is_byte else TokenType.NORMAL
        elif is_sentencepiece and number == tokenizer.unk_token_id:
            kind = TokenType.UNKNOWN
        elif added[number].special or re.fullmatch(r"<\|.*\|>", word):  # Qwen's for infilling are not marked
            kind = TokenType.CONTROL
        else:  # these are found in the text before its spaces are replaced
            word, kind = word.replace(_SPACE, " ") if is_sentencepiece else word, TokenType.USER_DEFINED
        words[number], kinds[number] = word, kind
    return words, kinds


def _add_byte_level(writer: GGUFWriter, steps: Json, merges: list[list[str]]) -> None:
    normalizers = [step["type"] for step in _flat(steps["normalizer"])]
    if normalizers not in ([], ["NFC"]):
        _refuse(f"the normalizer {', '.join(normalizers)}")
    splitters = _flat(steps["pre_tokenizer"])
    patterns = tuple(filter(None, map(_pattern, splitters)))
    if patterns not in SPLITTERS or splitters[-1]["type"] != "ByteLevel":
        _refuse(f"a way of splitting words that is none of {', '.join(SPLITTERS.values())}")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(SPLITTERS[patterns])
    writer.add_token_merges([" ".join(pair) for pair in merges])
    if normalizers:
        writer.add_bool("tokenizer.ggml.normalizer.nfc", True)


def _pattern(splitter: Json) -> str | None:
    """Gives what a step splits by, or `None` if it only maps bytes to letters."""
    match splitter:
        case {"type": "ByteLevel", "add_prefix_space": False}:
            return _GPT2 if splitter.get("use_regex", True) else None
        case {"type": "Digits", "individual_digits": True}:
            return "Digits"
        case {"type": "Split", "behavior": "Isolated", "invert": False, "pattern": {"Regex": str(pattern)}}:
            return pattern
    return str(splitter)


def _add_sentencepiece(writer: GGUFWriter, steps: Json, merges: list[list[str]], words: list[str]) -> None:
    adds_space = False
    for step in (*_flat(steps["normalizer"]), *_flat(steps["pre_tokenizer"])):
        match step:
            case {"type": "Prepend", "prepend": text} if text == _SPACE:
                adds_space = True
            case {"type": "Metaspace", "split": False}:
                adds_space |= step["prepend_scheme"] != "never"
            case {"type": "Replace", "pattern": {"String": " "}, "content": text} if text == _SPACE:
                pass
            case _:
                _refuse(f"the step {step['type']}")
    # llama.cpp joins the pair whose token scores highest, so a score is the opposite of a merge's rank.
    scores = {"".join(pair): -float(rank) for rank, pair in reversed(list(enumerate(merges)))}
    writer.add_tokenizer_model("llama")
    writer.add_tokenizer_pre("default")
    writer.add_token_scores([scores.get(word, -float(len(merges))) for word in words])
    writer.add_add_space_prefix(adds_space)


def _flat(step: Json | None) -> list[Json]:
    if step is None or step["type"] != "Sequence":
        return [step] if step else []
    parts = step["normalizers" if "normalizers" in step else "pretokenizers"]
    return [each for part in parts for each in _flat(part)]


def _refuse(what: str) -> NoReturn:
    raise qcc.ArgumentError(f"the tokenizer has {what}, which is not implemented for GGUF")
