"""One variable of a formula, such as `log(x + 1)`: its name, its columns and its syntax tree."""

import ast
import re
from collections.abc import Container
from dataclasses import dataclass

import pandas as pd

from genboot.errors import GenbootError
from genboot.model.formula.functions import CONSTANTS, TAKE_LABELS

_WORD = re.compile(
    r"""`(?P<quoted>[^`]*)` | \bQ\(\s*(?P<mark>["'])(?P<called>.*?)(?P=mark)\s*\)
    | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*'
    | (?<![\w.])(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.])
    | (?<![\w.)\]`])(?P<word>[\w.]+)(?=\s*(?P<next>\(|=(?!=))?)
    | %in% | %/% | %% | &&? | \|\|? | !(?!=) | \^""",
    re.VERBOSE,
)
# Python's words have the precedence of R's signs, so `x > 1 & z < 2` needs no brackets.
# `%in%` is read as `@` until `_AsInR` has grouped it.
_OPERATORS = {"%in%": "@", "%/%": "//", "%%": "%", "^": "**", "!": " not "}
_OPERATORS |= {"&": " and ", "&&": " and ", "|": " or ", "||": " or "}
_R_PREFIXES = ("as.", "is.")


@dataclass(frozen=True, eq=False)
class Expression:
    """A column, or a computation on columns.

    Attributes:
        name: As the terms show it.
        tree: Each column is an identifier there, whatever its real name.
        aliases: The column for which each identifier stands.
    """

    name: str
    tree: ast.expr
    aliases: dict[str, str]

    @classmethod
    def column(cls, name: str) -> Expression:
        return cls(name, ast.Name("_0_"), {"_0_": name})

    @classmethod
    def parsed(cls, text: str, available: Container[str]) -> Expression:
        """Read Python's or R's spelling. `available` settles which dotted names are columns."""
        aliases: dict[str, str] = {}
        spellings: dict[str, str] = {}

        def translated(match: re.Match[str], to_run: bool) -> str:
            word, rest = match["word"], ""
            name = match["quoted"] or match["called"]
            if word and (match["next"] == "=" or (match["next"] and word.startswith(_R_PREFIXES))):
                spellings[word.replace(".", "_")] = word
                return word.replace(".", "_")
            if word:
                name = _column_in(word, bool(match["next"]), available)
                rest = word[len(name) :]
            if not name:
                return _OPERATORS.get(match[0], match[0]) if to_run or match[0] == "^" else match[0]
            alias = f"_{match.start()}_"
            aliases[alias], spellings[alias] = name, match[0].removesuffix(rest)
            return alias + rest

        try:
            tree = ast.parse(_WORD.sub(lambda m: translated(m, True), text).strip(), mode="eval")
        except SyntaxError as error:
            raise GenbootError(
                f"The formula fails on {text!r}: {error.msg}. Put any name with spaces or symbols "
                "in backticks."
            ) from None
        if re.search("%(/|in)?%", text):
            tree = _AsInR().visit(tree)
        try:  # evenly spaced, so that one variable has one name
            name = ast.unparse(ast.parse(_WORD.sub(lambda m: translated(m, False), text).strip()))
        except SyntaxError:
            name = text
        return cls(re.sub(r"\w+", lambda m: spellings.get(m[0], m[0]), name), tree.body, aliases)

    @property
    def function(self) -> str | None:
        """The name of the outermost function, if it is a call."""
        return function_name(self.tree) if isinstance(self.tree, ast.Call) else None

    @property
    def columns(self) -> list[str]:
        """Those that it reads."""
        names = {node.id for node in ast.walk(self.tree) if isinstance(node, ast.Name)}
        return list(dict.fromkeys(self.aliases[key] for key in self.aliases if key in names))

    @property
    def labels(self) -> set[str]:
        """The columns that it takes as levels."""
        calls = (node for node in ast.walk(self.tree) if isinstance(node, ast.Call))
        direct = (a for call in calls if function_name(call) in TAKE_LABELS for a in call.args)
        return {self.aliases[a.id] for a in direct if getattr(a, "id", None) in self.aliases}  # type: ignore[attr-defined]

    def arguments(self, keywords: tuple[str, ...] = ()) -> list[Expression]:
        """Of a call, with those of these keywords that it has after the others."""
        assert isinstance(self.tree, ast.Call)
        named = {str(given.arg): given.value for given in self.tree.keywords}
        trees = [*self.tree.args, *(named.pop(name) for name in keywords if name in named)]
        if named or not trees:
            raise GenbootError(f"Write only columns, or values made from them, in {self.name!r}.")
        names = (
            re.sub(r"\w+", lambda m: self.aliases.get(m[0], m[0]), ast.unparse(t)) for t in trees
        )
        return [Expression(name, t, self.aliases) for name, t in zip(names, trees, strict=True)]


class _AsInR(ast.NodeTransformer):
    """R's `%%`, `%/%` and `%in%` bind tighter than `*` and `/`, as in `10 * age %/% 10`."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        if not isinstance(node.op, ast.Mod | ast.FloorDiv | ast.MatMult):
            return node
        match left := node.left:
            # A product in brackets starts later than the whole does.
            case ast.BinOp(op=ast.Mult() | ast.Div()) if left.col_offset == node.col_offset:
                left.right = self._applied(node, left.right)
                return left
        return self._applied(node, left)

    def _applied(self, node: ast.BinOp, left: ast.expr) -> ast.expr:
        if isinstance(node.op, ast.MatMult):
            return ast.Compare(left, [ast.In()], [node.right])
        return ast.BinOp(left, node.op, node.right)


def function_name(call: ast.Call) -> str:
    """Of a function or a method."""
    return getattr(call.func, "id", None) or getattr(call.func, "attr", "")


def _column_in(word: str, called: bool, available: Container[str]) -> str:
    """The start of a dotted word that names a column, as `Sepal.Length` in `Sepal.Length.mean`."""
    parts = word.split(".")
    if len(parts) > 1 and parts[0] in ("np", "contr") and word not in available:
        return ""
    names = [".".join(parts[:end]) for end in range(len(parts) - called, 0, -1)]
    if known := [name for name in names if name in available]:
        return known[0]
    if not names or word in CONSTANTS or word in ("and", "or", "not", "in", "is", "if", "else"):
        return ""
    # It is in no table so far, so leave out only what is surely a method of a column.
    ends = [end for end in range(1, len(parts)) if hasattr(pd.Series, parts[end])]
    return ".".join(parts[: ends[0]]) if ends else names[0]
