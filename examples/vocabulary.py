"""The byte-level BPE vocabulary of a GGUF file, with llama.cpp's rules for starting and ending a text."""

from gguf import TokenType
from gguf.vocab import bytes_to_unicode
from llama import File
from tokenizers import Regex, Tokenizer, models, pre_tokenizers

# The values of tokenizer.ggml.pre, by the model whose way of splitting a text into words they name.
LIKE_GPT2 = ("gpt-2", "phi-2", "mpt", "olmo", "jais", "trillion", "granite-docling", "gigachat", "a.x-4.0")
LIKE_SMOLLM = ("smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b")
LIKE_LLAMA3 = ("llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "midm-2.0", "lfm2")

# The settings that are read here, or that leave a byte-level BPE as it is.
KNOWN_SETTINGS = [
    f"tokenizer.ggml.{name}"
    for name in (
        *("model", "pre", "tokens", "token_type", "token_type_count", "merges", "scores", "*_token_id"),
        *("add_bos_token", "add_sep_token", "add_space_prefix", "remove_extra_whitespaces", "clean_spaces"),
    )
]
# The settings of which only these values are implemented.
LIMITED_SETTINGS = {
    "tokenizer.ggml.add_eos_token": [False],
    "tokenizer.ggml.normalizer.nfc": [False],
    "tokenizer.ggml.normalizer.lowercase": [False],
    "tokenizer.ggml.normalizer.strip_accents": [False],
    "tokenizer.ggml.metaspace.prepend_scheme": ["never"],
}

# Files often name only one of the tokens that end a text, so llama.cpp knows the others by their spelling.
END_WORDS = {
    *("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|endoftext|>", "<|im_end|>", "<|end|>", "<|eot|>"),
    *("</s>", "<eos>", "[EOS]", "<EOT>", "_<EOT>", "[EOT]", "<end_of_turn>", "<end_of_utterance>"),
    *("<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "<turn|>", "<|tool_response>", "<|ifm|im_end|>"),
    *("[e~[", "<\uff5cend\u2581of\u2581sentence\uff5c>"),
}
# A spelling does not end the text in a vocabulary that has all of these too.
UNLESS_BESIDE = [
    ("<|end|>", {"<|return|>", "<|call|>"}),
    ("<|end|>", {"<|calls|>", "<|flush|>"}),
    ("</s>", {"<|tool_response>"}),
]
# The tokens of these roles end a text too. The spellings count where the file names no token for the role.
END_ROLES = {
    **dict.fromkeys(("eos", "eot", "eom"), ()),
    "fim_pad": ("<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"),
    "fim_rep": ("<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"),
    "fim_sep": ("<|file_sep|>",),
}
BYTES = {letter: byte for byte, letter in bytes_to_unicode().items()}


class Vocabulary:
    """Turns a text into tokens, and a token into bytes. `ends` holds the tokens at which generation stops."""

    def __init__(self, file: File) -> None:
        if (kind := file.setting("tokenizer.ggml.model", str)) != "gpt2":
            raise ValueError(f"its tokenizer.ggml.model is {kind}, not a byte-level BPE")
        file.check_settings(("tokenizer.ggml.",), KNOWN_SETTINGS, LIMITED_SETTINGS)
        style = file.setting("tokenizer.ggml.pre", str)
        splitter = _splitter(style)
        self._file, self._words = file, file.setting("tokenizer.ggml.tokens", list)
        self._kinds = file.setting("tokenizer.ggml.token_type", list, [TokenType.NORMAL] * len(self._words))
        numbers = {word: number for number, word in enumerate(self._words)}
        rows = len(file.tensor("token_embd.weight").data)
        if not len(numbers) == len(self._words) == len(self._kinds) == rows:
            raise ValueError(f"its tokenizer.ggml.tokens are not {rows} different tokens, each with a type")

        adds_bos = file.setting("tokenizer.ggml.add_bos_token", bool, style in LIKE_LLAMA3)
        self._start = [self._token("bos")] if adds_bos else []
        spellings = END_WORDS - {word for word, others in UNLESS_BESIDE if others <= numbers.keys()}
        self.ends = set()
        for role, words in END_ROLES.items():
            if f"tokenizer.ggml.{role}_token_id" in file:
                self.ends.add(self._token(role))
            else:
                spellings.update(words)
        for word in spellings & numbers.keys():
            self.ends.add(numbers[word])
            self._kinds[numbers[word]] = TokenType.CONTROL

        merges = file.setting("tokenizer.ggml.merges", list)
        try:
            # Llama 3 takes a word that is a token as it is, even where the merges do not lead to it.
            pairs = [tuple(pair.split(" ")) for pair in merges]
            self._tokenizer = Tokenizer(models.BPE(numbers, pairs, ignore_merges=style in LIKE_LLAMA3))
        except Exception as error:  # tokenizers raises nothing narrower
            raise ValueError(f"its tokenizer.ggml.merges do not fit its tokens ({error})") from None
        self._tokenizer.pre_tokenizer = splitter
        self._tokenizer.add_special_tokens([word for word, n in numbers.items() if self._is_literal(n)])

    def encode(self, text: str) -> list[int]:
        """Gives the tokens of `text`, after the BOS token if the model wants one."""
        given = text.encode()
        tokens = self._tokenizer.encode(text).ids
        if b"".join(map(self._bytes, tokens)) != given:  # BPE skips a byte that has no token
            raise ValueError("the text has a character for which the vocabulary has no token")
        return self._start + tokens

    def shown(self, token: int) -> bytes:
        """Gives what a generated token adds to the text. Control tokens and unused ones add nothing."""
        return self._bytes(token) if self._kinds[token] in (TokenType.NORMAL, TokenType.USER_DEFINED) else b""

    def _bytes(self, token: int) -> bytes:
        word = self._words[token]
        if self._is_literal(token) or not BYTES.keys() >= set(word):
            return word.encode()
        return bytes(BYTES[letter] for letter in word)

    def _is_literal(self, token: int) -> bool:
        """Tells whether the token is spelled as plain text, and is found before the text is split."""
        return self._kinds[token] in (TokenType.CONTROL, TokenType.USER_DEFINED, TokenType.UNKNOWN)

    def _token(self, role: str) -> int:
        key = f"tokenizer.ggml.{role}_token_id"
        if (token := self._file.setting(key, int)) >= len(self._words):
            raise ValueError(f"its {key} is {token}, but it has {len(self._words)} tokens")
        return token


def _splitter(style: str) -> pre_tokenizers.PreTokenizer:
    gpt2 = pre_tokenizers.ByteLevel(add_prefix_space=False)
    if style in LIKE_GPT2:
        return gpt2
    if style in LIKE_SMOLLM:
        return pre_tokenizers.Sequence([pre_tokenizers.Digits(individual_digits=True), gpt2])
    if style in LIKE_LLAMA3:
        from transformers.convert_slow_tokenizer import TikTokenConverter  # slow to import

        words = pre_tokenizers.Split(Regex(TikTokenConverter().pattern), "isolated")
        letters = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        return pre_tokenizers.Sequence([words, letters])
    raise ValueError(f"its tokenizer.ggml.pre is {style}, which this example does not implement")
