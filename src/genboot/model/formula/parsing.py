"""A formula's parts: its response, terms, offsets and strata. formulaic expands the terms."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos.tokenize import tokenize

from genboot.errors import GenbootError, silenced, warn
from genboot.model.formula.expression import Expression
from genboot.model.formula.parts import (
    variable_of,
    without_absorbed,
    without_group,
    without_stages,
)

# formulaic sees each variable as a key, so that no column's name can be taken for its symbols.
_KEY = re.compile("\ue000[0-9]+\ue001")
_PACKAGE = re.compile(r"""(`[^`]*`|"[^"]*"|'[^']*')|\b(?:base|stats|splines|survival)::""")
_RESPONSES = {"cbind": (), "Surv": ("time", "time2", "event")}


@dataclass(frozen=True)
class ParsedFormula:
    """What a formula says, given the names of the columns.

    Attributes:
        form: "cbind" or "Surv" if the response is written so, else None.
        terms: In order of degree, with keys for their variables. Any endogenous ones come last.
        variables: Those of the terms, by key.
        implied: The columns that only `.` brought in.
        group: The column in `(1 | group)`.
        absorbed: The factors after `|`, by name, each with the variables that it crosses.
        endogenous: The terms on the left in `[x ~ z]`.
        instruments: Those on its right that are not terms themselves.
        instrument_variables: Theirs, by key.
    """

    responses: list[Expression]
    form: str | None
    terms: SimpleFormula
    variables: dict[str, Expression]
    offsets: list[Expression]
    strata: list[Expression]
    implied: set[str]
    group: str | None
    absorbed: dict[str, list[Expression]]
    endogenous: list[Any]
    instruments: list[Any]
    instrument_variables: dict[str, Expression]

    @property
    def expressions(self) -> list[Expression]:
        variables = (self.variables | self.instrument_variables).values()
        return [*self.responses, *variables, *self.offsets, *self._groupings]

    @property
    def _groupings(self) -> list[Expression]:
        return [*self.strata, *chain(*self.absorbed.values())]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for part in self.expressions for name in part.columns))

    @property
    def labels(self) -> set[str]:
        """The columns that are taken as levels."""
        plain = _plain_columns(self._groupings)
        return set(plain).union(*(part.labels for part in self.expressions))

    def named(self, text: object) -> str:
        """With the variables' names in place of their keys."""
        return _named(text, self.variables | self.instrument_variables)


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

    def word_of(token: Any) -> str:
        if token.kind in (token.Kind.NAME, token.Kind.PYTHON):
            return f"`{key_of(variable_of(token, known), token.kind is token.Kind.NAME)}`"
        return "%in%" if token.token == "in" else token.token

    tokens, absorbed = without_absorbed(_tokens(formula), known)
    tokens, group = without_group(tokens)
    text, *stages = (" ".join(map(word_of, part)) for part in without_stages(tokens))
    written = set(variables)
    left = _response_keys(formula, text)
    with_role = left + [k for k, v in variables.items() if v.function in ("offset", "strata")]
    with_role += _KEY.findall("".join(stages))
    others = chain((variables[key] for key in with_role), *absorbed.values())
    taken = {*reserved, group}.union(*(variable.columns for variable in others))
    rest = [name for name in available if name not in taken] if "." in text.split() else []
    context = {"__formulaic_variables_available__": [key_of(Expression.column(n)) for n in rest]}
    right = _expanded(formula, text, context, variables)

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
    endogenous, instruments = list[Any](), list[Any]()
    if any(stages):
        sides = (_expanded(formula, f"y ~ {side}", context, variables) for side in stages)
        endogenous, instruments = ([t for t in SimpleFormula(list(s)) if t.degree] for s in sides)
        _check_stages(terms, endogenous, instruments, left, variables)
    instruments = [term for term in instruments if term not in terms]
    terms = [*SimpleFormula(terms), *endogenous]
    used = _variables_of(terms, variables)
    responses = [variables[key] for key in left]
    form = responses[0].function if len(left) == 1 and responses[0].function in _RESPONSES else None
    return ParsedFormula(
        responses[0].arguments(_RESPONSES[form]) if form else responses,
        form,
        SimpleFormula(terms, _ordering="none"),
        used,
        roles["offset"],
        roles["strata"],
        {variable.name for key, variable in used.items() if key not in written},
        group,
        absorbed,
        endogenous,
        instruments,
        _variables_of(instruments, variables),
    )


def _expanded(
    formula: str, text: str, context: dict[str, Any], variables: dict[str, Expression]
) -> SimpleFormula:
    """The terms on the right of `text`, which is a part of the formula, written in keys."""
    if text.split().count("~") > 1:
        raise GenbootError(f"{formula!r} must have one response and one '~'. Correct it.")
    try:
        right: Any = Formula(text, _context=context, _ordering="none").rhs
    except (FormulaicError, AttributeError, ValueError) as error:
        reason = _named(error, variables).split("\n\n")[0].rstrip(".")
        raise GenbootError(
            f"The formula fails on {formula!r}: {reason}. Put any name with spaces or symbols in "
            "backticks, and any arithmetic in I()."
        ) from error
    if not isinstance(right, SimpleFormula):
        raise GenbootError(f"{formula!r} must have one response and one '~'. Correct it.")
    _refuse_idle_operators(DefaultFormulaParser().get_ast(text), context, variables)
    return right


def _variables_of(terms: Iterable[Any], variables: dict[str, Expression]) -> dict[str, Expression]:
    return {f.expr: variables[f.expr] for t in terms for f in t.factors if f.expr in variables}


def _check_stages(
    exogenous: list[Any],
    endogenous: list[Any],
    instruments: list[Any],
    responses: list[str],
    variables: dict[str, Expression],
) -> None:
    """Refuse a term with two roles, and warn of one that should be endogenous too."""

    def columns(term: Any) -> set[str]:
        return set().union(*(v.columns for v in _variables_of([term], variables).values()))

    if not endogenous:
        raise GenbootError("The brackets have no endogenous term. Write y ~ w + [x ~ z].")
    for key, variable in _variables_of([*endogenous, *instruments], variables).items():
        if key in responses or variable.function in ("offset", "strata"):
            raise GenbootError(f"{variable.name!r} cannot stand inside the brackets. Take it out.")
    for term in endogenous:
        name = _named(term, variables)
        if term in exogenous or term in instruments:
            role = "outside the brackets" if term in exogenous else "among its own instruments"
            raise GenbootError(
                f"{name!r} is endogenous, but also stands {role}. Take it out there."
            )
        for other in exogenous:
            if name in columns(other) or set(term.factors) < set(other.factors):
                warn(
                    f"{_named(other, variables)!r} is taken as exogenous, but is made from the "
                    f"endogenous {name!r}. Unless that is meant, move it inside the brackets."
                )


def columns_named(formula: str, available: list[str], absorbed: bool = True) -> list[str]:
    """The columns that a formula needs from a table that has the `available` ones.

    Without `absorbed`, those that are only absorbed as they stand are left out.
    """
    with silenced():  # the model itself gives any warning
        parsed = parse(formula, available)
    if not absorbed:
        made = [v for v in chain(*parsed.absorbed.values()) if v.columns != [v.name]]
        parsed = replace(parsed, absorbed={"": made})
    columns = parsed.columns
    # Before the table is known, `x.size` may be a column or a property of the column `x`.
    unsure = () if available else re.findall(r"([\w.]+?)\.[^\W\d]\w*(?!\w|\s*\()", formula)
    return [name for name in columns if name not in unsure]


def groups_named(formula: str) -> list[str]:
    """The columns that only tell groups apart: a random intercept's, and those absorbed."""
    tokens, absorbed = without_absorbed(_tokens(formula), ())
    group = without_group(tokens)[1]
    return [*_plain_columns(chain(*absorbed.values())), *filter(None, [group])]


def _plain_columns(parts: Iterable[Expression]) -> list[str]:
    return [part.name for part in parts if part.columns == [part.name]]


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
