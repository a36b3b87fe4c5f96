"""Text as the terms that BM25 counts, in any script and without knowing the language.

Stored postings depend on this. After a change, add a migration step that sets
`flask_mcp_embedding_model.has_postings` to false, and `db upgrade` makes them again.
"""

import unicodedata
from collections.abc import Iterator
from functools import lru_cache

import regex
from py_rust_stemmers import SnowballStemmer

_ROOT_LENGTH = 5
_LONGEST_WORD = 100

_IDEOGRAPHS = r"\p{Han}"
_SYLLABLES = rf"{_IDEOGRAPHS}\p{{Hiragana}}\p{{Katakana}}ー\p{{Hangul}}"
_UNSPACED_LETTERS = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_IN_A_WORD = r"\p{L}\p{M}\p{Nd}"
_RUNS = regex.compile(
    rf"(?V1)([{_SYLLABLES}]+)"
    rf"|([[{_UNSPACED_LETTERS}]&&[{_IN_A_WORD}]]+)"
    rf"|([[{_IN_A_WORD}]--[{_SYLLABLES}{_UNSPACED_LETTERS}]]{{1,{_LONGEST_WORD}}})"
)
_IDEOGRAPH = regex.compile(_IDEOGRAPHS)
# Accents, the vowel signs of Hebrew and Arabic, and what is invisible. The marks of Indic scripts
# and of kana are part of the spelling, so they stay.
_OPTIONAL = regex.compile(
    r"(?V1)[\u0300-\u036f\u0640\p{Default_Ignorable_Code_Point}[\p{M}&&[\u0590-\u06ff]]]"
)
_PLAIN_LETTERS = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ħ": "h", "\u0131": "i", "æ": "ae", "œ": "oe"}
)
_DIGIT = regex.compile(r"(?V1)[\d--0-9]")

_stem = SnowballStemmer("english").stem_word
_STEMMERS = {
    "LATIN": _stem,
    "ARABIC": SnowballStemmer("arabic").stem_word,
    "CYRILLIC": SnowballStemmer("russian").stem_word,
}

# In a few documents these look rare. A question is full of them, and they say nothing of its topic.
_FILLERS = frozenset(
    _stem(word)
    for word in regex.findall(
        r"\w+",
        "a about an and any are as at be been by can could did do does for from had has have how i "
        "if in is it its me my of on or our should that the their there these this those to was we "
        "were what when where which who why will with would you your",
    )
)


def importance(term: str) -> float:
    """How much a term of a query counts, besides its rarity."""
    return 0.1 if term.removesuffix("*") in _FILLERS else 1


def fold(text: str) -> str:
    """The same for all spellings that differ only in case, accents or Unicode form."""
    if text.isascii():
        return text.lower()
    bare = _OPTIONAL.sub("", unicodedata.normalize("NFKD", text)).casefold()
    bare = _DIGIT.sub(lambda digit: str(unicodedata.decimal(digit[0], 0)), bare)
    return unicodedata.normalize("NFC", bare.translate(_PLAIN_LETTERS))


def terms_of(text: str) -> Iterator[str]:
    """Where no spaces tell the words apart, overlapping pieces stand in for them."""
    for syllables, letters, word in _RUNS.findall(fold(text)):
        if word:
            yield from _of_word(word)
        elif letters:
            yield from _pieces(letters, 3)
        else:
            yield from _pieces(syllables, 2)
            yield from _IDEOGRAPH.findall(syllables)


@lru_cache(20_000)
def _of_word(word: str) -> tuple[str, ...]:
    """Most languages inflect the end of a word, so its start is a term too."""
    script = unicodedata.name(word[-1], "").partition(" ")[0]
    stem = _STEMMERS.get(script, str)(word) or word
    if len(stem) < _ROOT_LENGTH or any(map(str.isdigit, stem)):
        return (stem,)
    return stem, f"{stem[:_ROOT_LENGTH]}*"


def _pieces(run: str, size: int) -> list[str]:
    return [run[start : start + size] for start in range(max(len(run) - size, 0) + 1)]
