"""The parts of a formula that formulaic never sees: `(1 | group)`, `| effects` and `[x ~ z]`."""

from collections.abc import Container
from typing import Any

from formulaic.parser.types import Token

from genboot.errors import GenbootError
from genboot.model.formula.expression import Expression

Tokens = list[Any]

_STAGES = "y ~ w + [x1 + x2 ~ z1 + z2]"


def without_group(tokens: Tokens) -> tuple[Tokens, str | None]:
    """Take `(1 | group)` out of a formula's tokens."""
    words, bars = [token.token for token in tokens], _places(tokens, "|")
    depths = [_depth(tokens, k, "()") for k in bars]
    if not any(depths):
        return tokens, None
    k = bars[0]
    before, after = words[max(k - 3, 0) : k + 1], words[k + 2 : k + 4]
    added = before in (["+", "(", "1", "|"], ["~", "(", "1", "|"]) and "~" in words[:k]
    if (
        depths != [1]
        or not added
        or after not in ([")"], [")", "+"], [")", "-"])
        or tokens[k + 1].kind is not Token.Kind.NAME
    ):
        raise GenbootError(
            "The only random effect that genboot fits is one intercept, added as in "
            "y ~ x + (1 | group), where group is a column. Random slopes, and crossed or nested "
            "effects, are not supported. Keep one intercept, and pass any wider group as cluster=."
        )
    # Where it stands first, its 1 stays, so that the formula still has a term there.
    kept = tokens[: k - 3] if before[0] == "+" else [*tokens[: k - 2], tokens[k - 1]]
    return [*kept, *tokens[k + 3 :]], words[k + 1]


def without_absorbed(
    tokens: Tokens, available: Container[str]
) -> tuple[Tokens, dict[str, list[Expression]]]:
    """Take out `| firm + state^year`. Each factor is named, and has the variables it crosses."""
    bars = [k for k in _places(tokens, "|") if not _depth(tokens, k, "()")]
    if not bars or not _places(tokens[: bars[0]], "~"):
        return tokens, {}
    rest = tokens[bars[0] + 1 :]
    if _places(rest, "~"):
        raise GenbootError(
            "Instruments go in brackets among the terms, and only absorbed factors follow '|'. "
            "Write y ~ w + [x ~ z] | firm + year."
        )
    names, signs = rest[::2], [token.token for token in rest[1::2]]
    if (
        tokens[bars[0]].token != "|"
        or len(names) != len(signs) + 1
        or set(signs) - {"+", ":", "^"}
        or any(token.kind not in (Token.Kind.NAME, Token.Kind.PYTHON) for token in names)
        or any(token.kind is Token.Kind.PYTHON and token.token.endswith("]") for token in names)
    ):
        raise GenbootError(
            "One '|' is followed by the factors to absorb, and slopes cannot be absorbed. Write "
            "y ~ x | firm + year, or state^year for an effect of each combination."
        )
    factors: list[list[Expression]] = []
    for sign, token in zip(["+", *signs], names, strict=True):
        factors += [[]] * (sign == "+")
        factors[-1].append(variable_of(token, available))
    return tokens[: bars[0]], {"^".join(v.name for v in factor): factor for factor in factors}


def without_stages(tokens: Tokens) -> tuple[Tokens, Tokens, Tokens]:
    """Take out `[x ~ z]`, and return the rest, the endogenous terms and the instruments."""
    tildes = [k for k in _places(tokens, "~") if _depth(tokens, k, "[]")]
    if not tildes:
        return tokens, [], []
    middle = tildes[0]
    marks = [token.token if token.kind is Token.Kind.CONTEXT else "" for token in tokens]
    start = max(k for k in range(middle) if marks[k] == "[")
    end = next((k for k in range(middle, len(marks)) if marks[k] == "]"), middle)
    before = [token.token for token in tokens[start - 1 : start]]
    after = [token.token for token in tokens[end + 1 : end + 2]]
    if (
        len(tildes) > 1
        or before not in (["+"], ["~"])
        or after not in ([], ["+"], ["-"])
        or tokens[middle].token != "~"
        or _depth(tokens, start, "()")
        or not start + 1 < middle < end
    ):
        raise GenbootError(
            "The endogenous terms and their instruments go in one pair of brackets, which is "
            f"added to the other terms. Put any interaction inside it, and write {_STAGES}."
        )
    if end == middle + 1:
        raise GenbootError(f"There are too few instruments: none. Write {_STAGES}.")
    if any(token.token == "." for token in tokens[start:end]):
        raise GenbootError(f"'.' cannot stand inside the brackets. Name the columns: {_STAGES}.")
    one = Token("1", kind=Token.Kind.VALUE)
    kept = tokens[: start - 1] if before == ["+"] else [*tokens[:start], one]
    return [*kept, *tokens[end + 1 :]], tokens[start + 1 : middle], tokens[middle + 1 : end]


def variable_of(token: Any, available: Container[str]) -> Expression:
    """The column or the computation that a token stands for."""
    if token.kind is Token.Kind.NAME:
        return Expression.column(token.token)
    return Expression.parsed(token.token, available)


def _places(tokens: Tokens, sign: str) -> list[int]:
    """The tokeniser joins signs that stand together, as in `~ -1`."""
    return [k for k, t in enumerate(tokens) if t.kind is Token.Kind.OPERATOR and sign in t.token]


def _depth(tokens: Tokens, place: int, brackets: str) -> int:
    marks = [token.token for token in tokens[:place] if token.kind is Token.Kind.CONTEXT]
    return marks.count(brackets[0]) - marks.count(brackets[1])
