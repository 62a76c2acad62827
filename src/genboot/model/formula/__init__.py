"""From a formula and a data frame to a design matrix."""

from genboot.model.formula.parsing import bare_names, columns_named, groups_named
from genboot.model.formula.source import FormulaSource

__all__ = ["FormulaSource", "bare_names", "columns_named", "groups_named"]
