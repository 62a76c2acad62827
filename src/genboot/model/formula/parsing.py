"""A formula's parts: its response, terms, offsets and strata. formulaic expands the terms."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos.tokenize import tokenize

from genboot.errors import GenbootError
from genboot.model.formula.expression import Expression

# formulaic sees each variable as a key, so that no column's name can be taken for its symbols.
_KEY = re.compile("\ue000[0-9]+\ue001")
_PACKAGE = re.compile(r"""(`[^`]*`|"[^"]*"|'[^']*')|\b(?:base|stats|splines|survival)::""")
_RESPONSES = {"cbind": (), "Surv": ("time", "time2", "event")}


@dataclass(frozen=True)
class ParsedFormula:
    """What a formula says, given the names of the columns.

    Attributes:
        form: "cbind" or "Surv" if the response is written so, else None.
        terms: In order of degree, with keys for their variables.
        variables: Those of the terms, by key.
        implied: The columns that only `.` brought in.
        group: The column in `(1 | group)`.
    """

    responses: list[Expression]
    form: str | None
    terms: SimpleFormula
    variables: dict[str, Expression]
    offsets: list[Expression]
    strata: list[Expression]
    implied: set[str]
    group: str | None

    @property
    def expressions(self) -> list[Expression]:
        return [*self.responses, *self.variables.values(), *self.offsets, *self.strata]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for part in self.expressions for name in part.columns))

    @property
    def labels(self) -> set[str]:
        """The columns that are taken as levels."""
        strata = (part.name for part in self.strata if part.columns == [part.name])
        return set(strata).union(*(part.labels for part in self.expressions))

    def named(self, text: object) -> str:
        """With the variables' names in place of their keys."""
        return _named(text, self.variables)


def parse(formula: str, available: Sequence[str], reserved: Collection[str] = ()) -> ParsedFormula:
    """Read a formula. `.` stands for the columns that have no role in it and are not `reserved`."""
    if not isinstance(formula, str) or "~" not in formula:
        raise GenbootError(f"A formula looks like 'y ~ x1 + x2', not {formula!r}. Write it so.")
    known, variables = set(available), dict[str, Expression]()
    keys: dict[tuple[str, bool], str] = {}

    def key_of(variable: Expression, is_column: bool = True) -> str:
        key = keys.setdefault((variable.name, is_column), f"\ue000{len(keys)}\ue001")
        variables.setdefault(key, variable)
        return key

    words, (tokens, group) = [], _without_group(_tokens(formula))
    for token in tokens:
        if token.kind is token.Kind.NAME:
            words.append(f"`{key_of(Expression.column(token.token))}`")
        elif token.kind is token.Kind.PYTHON:
            words.append(f"`{key_of(Expression.parsed(token.token, known), False)}`")
        else:
            words.append("%in%" if token.token == "in" else token.token)
    text, written = " ".join(words), set(variables)
    left = _response_keys(formula, text)
    with_role = left + [k for k, v in variables.items() if v.function in ("offset", "strata")]
    taken = {*reserved, group}.union(*(variables[key].columns for key in with_role))
    rest = [name for name in available if name not in taken] if "." in words else []
    context = {"__formulaic_variables_available__": [key_of(Expression.column(n)) for n in rest]}
    try:
        right: Any = Formula(text, _context=context, _ordering="none").rhs
    except (FormulaicError, AttributeError, ValueError) as error:
        reason = _named(error, variables).split("\n\n")[0].rstrip(".")
        raise GenbootError(
            f"The formula fails on {formula!r}: {reason}. Put any name with spaces or symbols in "
            "backticks, and any arithmetic in I()."
        ) from error
    if not isinstance(right, SimpleFormula):
        raise GenbootError(f"{formula!r} must have one response, one '~' and no '|'. Correct it.")
    tree = DefaultFormulaParser().get_ast(text)
    _refuse_idle_operators(tree, context, variables)

    terms, roles = [], dict[str, list[Expression]](offset=[], strata=[])
    for term in right:
        own = [variables[factor.expr] for factor in term.factors if factor.expr in variables]
        special = [variable for variable in own if variable.function in roles]
        if special and len(term.factors) > 1:
            raise GenbootError(f"{special[0].name!r} cannot be in an interaction. Add it with +.")
        if str(term.factors[0].expr) in left and len(term.factors) == 1:
            raise GenbootError(f"The response {own[0].name!r} is among the terms. Leave it out.")
        if special:
            roles[str(special[0].function)] += special[0].arguments()
        else:
            terms.append(term)
    used = {f.expr: variables[f.expr] for t in terms for f in t.factors if f.expr in variables}
    responses = [variables[key] for key in left]
    form = responses[0].function if len(left) == 1 and responses[0].function in _RESPONSES else None
    return ParsedFormula(
        responses[0].arguments(_RESPONSES[form]) if form else responses,
        form,
        SimpleFormula(terms),
        used,
        roles["offset"],
        roles["strata"],
        {variable.name for key, variable in used.items() if key not in written},
        group,
    )


def columns_named(formula: str, available: list[str]) -> list[str]:
    """The columns that a formula needs from a table that has the `available` ones."""
    columns = parse(formula, available).columns
    # Before the table is known, `x.size` may be a column or a property of the column `x`.
    unsure = () if available else re.findall(r"([\w.]+?)\.[^\W\d]\w*(?!\w|\s*\()", formula)
    return [name for name in columns if name not in unsure]


def group_named(formula: str) -> str | None:
    """The column of the formula's random intercept, if it has one."""
    return _without_group(_tokens(formula))[1]


def _without_group(tokens: list[Any]) -> tuple[list[Any], str | None]:
    """Take `(1 | group)` out of a formula's tokens."""
    words = [token.token for token in tokens]
    bars = [
        k
        for k, word in enumerate(words)
        if "|" in word and tokens[k].kind is tokens[k].Kind.OPERATOR
    ]
    depths = [words[:k].count("(") - words[:k].count(")") for k in bars]
    if not any(depths):
        return tokens, None
    k = bars[0]
    before, after = words[max(k - 3, 0) : k + 1], words[k + 2 : k + 4]
    added = before in (["+", "(", "1", "|"], ["~", "(", "1", "|"]) and "~" in words[:k]
    if (
        depths != [1]
        or not added
        or after not in ([")"], [")", "+"], [")", "-"])
        or tokens[k + 1].kind is not tokens[k].Kind.NAME
    ):
        raise GenbootError(
            "The only random effect that genboot fits is one intercept, added as in "
            "y ~ x + (1 | group), where group is a column. Random slopes, and crossed or nested "
            "effects, are not supported. Keep one intercept, and pass any wider group as cluster=."
        )
    # Where it stands first, its 1 stays, so that the formula still has a term there.
    kept = tokens[: k - 3] if before[0] == "+" else [*tokens[: k - 2], tokens[k - 1]]
    return [*kept, *tokens[k + 3 :]], words[k + 1]


def bare_names(formula: str) -> list[str]:
    """The columns that a valid formula names outside any function, those it removes included."""
    return [token.token for token in _tokens(formula) if token.kind is token.Kind.NAME]


def _tokens(formula: str) -> list[Any]:
    tokens: list[Any] = []
    try:
        for token in tokenize(_PACKAGE.sub(lambda match: match[1] or "", formula)):
            # formulaic would cut `x.shift(1).fillna(0)` in two.
            last = tokens[-1] if tokens and re.match(r"\.[^\W\d]", token.token) else None
            if last and last.kind in (token.Kind.PYTHON, token.Kind.NAME):
                start = last.token if last.kind is token.Kind.PYTHON else f"`{last.token}`"
                last.token, last.kind = start + token.token, token.Kind.PYTHON
            else:
                tokens.append(token)
        return tokens
    except FormulaicError as error:
        reason = str(error).split("\n\n")[0].rstrip(".")
        raise GenbootError(
            f"The formula fails on {formula!r}: {reason}. Check its brackets and quotes."
        ) from error


def _response_keys(formula: str, text: str) -> list[str]:
    left = text.split("~")[0]
    if not _KEY.search(left) or set(_KEY.sub("", left)) - set("`+() "):
        raise GenbootError(
            f"The left of {formula!r} must be a response. Wrap any arithmetic in I(), as in "
            "'I(after - before) ~ x'; a formula would otherwise ignore it."
        )
    return _KEY.findall(left)


def _refuse_idle_operators(
    node: Any, context: dict[str, Any], variables: dict[str, Expression]
) -> None:
    """In a formula `x^2`, `x*x` and `x - z` all mean `x`, which is never what was meant."""
    if not getattr(node, "args", None):
        return
    for argument in node.args:
        _refuse_idle_operators(argument, context, variables)
    sign = node.operator.symbol
    if sign not in ("**", "^", "*", ":", "/", "-") or (sign == "-" and _has_dot(node)):
        return
    context = context | {"__formulaic_variables_used_lhs__": []}
    *first, last = (list(argument.to_terms(context=context)) for argument in node.args)
    left = first[0] if first else []
    if sign == "-":
        if not any(term in left or str(term) == "1" for term in last):
            name = _named(last[0], variables)
            raise GenbootError(
                f"'- {name}' removes nothing, because {name!r} is not among the terms before it. "
                "Leave it out or, to subtract, write I(a - b)."
            )
    elif len(left) == 1 and (sign in ("**", "^") or left == last) and not _has_dot(node):
        name, other = _named(left[0], variables), _named(last[0], variables)
        raise GenbootError(
            f"In a formula, {name}{sign}{other} means just {name}. For the arithmetic, write "
            f"I({name}{sign.replace(':', '*')}{other})."
        )


def _has_dot(node: Any) -> bool:
    """What `.` holds depends on the data, so `. - id` may rightly remove nothing."""
    return hasattr(node, "args") and (node.operator.symbol == "." or any(map(_has_dot, node.args)))


def _named(text: object, variables: dict[str, Expression]) -> str:
    return _KEY.sub(lambda key: variables[key[0]].name, str(text))
