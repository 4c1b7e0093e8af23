"""The vocabulary of a GGUF file: how a text is split, how it starts, and what ends it."""

import importlib

import numpy as np
import pytest
from gguf import TokenType

from tests.models import tiny
from tests.models.conftest import EXAMPLES

MERGES = ["1 2", "12 3", "123 4", "( t", "' S", ". Ċ"]
# No merge leads to "cat".
WORDS = [*tiny.WORDS[:256], *(pair.replace(" ", "") for pair in MERGES), "cat"]
BOS = "<|begin_of_text|>"


@pytest.fixture
def read(monkeypatch, tmp_path):
    """Gives a vocabulary with `added` tokens, and its words. `settings` are under tokenizer.ggml."""
    monkeypatch.syspath_prepend(EXAMPLES)
    example = importlib.import_module("vocabulary")

    def read(added=None, plain=WORDS, **settings):
        kinds = dict.fromkeys(plain, TokenType.NORMAL) | {BOS: TokenType.CONTROL} | (added or {})
        words = list(kinds)
        usual = {"tokens": words, "token_type": list(kinds.values()), "merges": MERGES}
        settings = usual | {"bos_token_id": BOS, "eos_token_id": None} | settings
        settings = {
            f"tokenizer.ggml.{key}": words.index(value) if key.endswith("_id") and value else value
            for key, value in settings.items()
        }
        table = tiny.q8_0(np.ones((len(words), tiny.WIDTH)))
        path = tiny.write_gguf(tmp_path / "a.gguf", settings=settings, token_embd=table)
        return example.Vocabulary(example.File(path)), words

    return read


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"pre": "gpt-2"}, "1234 5 ( t ' S . Ċ c a t"),
        ({"pre": "smollm"}, "1 2 3 4 5 ( t ' S . Ċ c a t"),
        ({"pre": "smollm", "add_bos_token": True}, f"{BOS} 1 2 3 4 5 ( t ' S . Ċ c a t"),
        ({"pre": "llama-bpe"}, f"{BOS} 123 4 5 (t 'S .Ċ cat"),
        ({"pre": "llama3", "add_bos_token": False}, "123 4 5 (t 'S .Ċ cat"),
    ],
)
def test_a_text_is_split_and_started_as_its_model_wants(read, settings, expected):
    """The expected tokens are those of llama.cpp's llama-tokenize."""
    vocabulary, words = read(**settings)
    assert [words[token] for token in vocabulary.encode("12345(t'S.\ncat")] == expected.split()


def test_a_missing_bos_token_is_named(read):
    with pytest.raises(ValueError, match=r"no setting tokenizer\.ggml\.bos_token_id"):
        read(pre="llama-bpe", bos_token_id=None)


def test_added_tokens_are_found_whole_and_shown_by_their_type(read):
    added = {"<café>": TokenType.USER_DEFINED, "<?>": TokenType.UNKNOWN, "[PAD7]": TokenType.UNUSED}
    vocabulary, words = read(added)
    tokens = vocabulary.encode(f"é<café> <?>{BOS}")
    assert [words[token] for token in tokens] == ["Ã", "©", "<café>", "Ġ", "<?>", BOS]
    assert b"".join(map(vocabulary.shown, [*tokens, words.index("[PAD7]")])).decode() == "é<café> "


def test_a_character_without_a_token_is_not_dropped(read):
    vocabulary, _ = read(plain=[word for word in WORDS if word != "z"])
    with pytest.raises(ValueError, match="a character for which the vocabulary has no token"):
        vocabulary.encode("lazy")


@pytest.mark.parametrize(
    ("added", "settings", "ends"),
    [
        ("<|eot_id|> <|eom_id|> <|python_tag|>", {}, "<|eot_id|> <|eom_id|>"),
        ("<|im_start|> <|im_end|> <reponame>", {"eos_token_id": "A"}, "A <|im_end|> <reponame>"),
        ("<reponame>", {"eot_token_id": "A", "eom_token_id": "B", "fim_rep_token_id": "C"}, "A B C"),
        ("<|end|> <|return|> <|call|>", {}, "<|return|> <|call|>"),
    ],
)
def test_the_tokens_that_end_a_text(read, added, settings, ends):
    vocabulary, words = read(dict.fromkeys(added.split(), TokenType.NORMAL), **settings)
    assert {words[token] for token in vocabulary.ends} == set(ends.split())
    assert vocabulary.encode(ends.split()[-1]) == [words.index(ends.split()[-1])]
