"""Which columns a job reads, and what for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from genboot.model.formula import bare_names, columns_named

_NAME = r"(?:`[^`]*`|Q\([^)]*\)|[\w.]+)"
# The first branch passes over a name such as `vitamin C(mg)`.
_FACTOR_CALL = re.compile(rf"`[^`]*`|\b(C|factor|strata)\(\s*{_NAME}(?:\s*,\s*{_NAME})*\s*(?=[,)])")


@dataclass(frozen=True)
class Uses:
    """A formula, and the columns that options name as groups (clusters) or amounts (weights)."""

    formula: str
    groups: Sequence[str] = ()
    amounts: Sequence[str] = ()

    def read(self, header: list[str]) -> list[str]:
        """The columns to interpret. The header says what `.` stands for."""
        return [*columns_named(self.formula, header), *self.groups, *self.amounts]

    def named(self) -> list[str]:
        """The columns that must exist, including any that `y ~ . - id` removes."""
        return [*self.read([]), *bare_names(self.formula)]

    def values(self, header: list[str]) -> set[str]:
        """The columns that are more than labels. A label only tells groups of rows apart."""
        rest = _FACTOR_CALL.sub(lambda call: f"{call[1]}(_" if call[1] else call[0], self.formula)
        ungrouped = [name for name in header if name not in self.groups]
        return {*columns_named(rest, ungrouped, absorbed=False), *self.amounts}

    def responses(self) -> list[str]:
        """The columns on the formula's left, unless it compares them with text."""
        left = re.split(r"~(?=(?:[^`]*`[^`]*`)*[^`]*$)", self.formula)[0]
        return [] if re.search(r"""[=!]=\s*['"]""", left) else columns_named(f"{left}~ 1", [])
