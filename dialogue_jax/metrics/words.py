"""The words that every metric but METEOR counts."""

from collections.abc import Sequence

from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a

Words = Sequence[str]
SIGNATURE = "13a-lower"

_tokenize = Tokenizer13a()


def words_of(text: str) -> list[str]:
    # Line breaks go first, because 13a would join the words around "-\n".
    return _tokenize(" ".join(text.lower().split())).split()


def ngrams(words: Words, n: int) -> list[tuple[str, ...]]:
    return list(zip(*(words[start:] for start in range(n)), strict=False))


def is_punctuation(word: str) -> bool:
    return not any(map(str.isalnum, word))
