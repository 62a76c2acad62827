"""Small real data sets for examples.

The first three come from the collection in statsmodels, which lists each as public domain.

- `anes96`: 944 respondents to the 1996 American National Election Studies. `vote` is the expected
  vote (0 Clinton, 1 Dole). `selfLR`, `ClinLR` and `DoleLR` place the respondent and the candidates
  from 1 (extremely liberal) to 7 (extremely conservative). `PID` runs from 0 (strong Democrat) to
  6 (strong Republican), `educ` from 1 (grades 1 to 8) to 7 (PhD), and `income` over 24 brackets.
  `age` is in years, `TVnews` in times a week, and `popul` is the town's population in thousands.
- `engel`: annual `income` and food expenditure (`foodexp`), in francs, of 235 Belgian working-class
  households. Engel (1857), as used by Koenker and Bassett (1982), Econometrica 50, 43–61.
- `grunfeld`: gross investment (`invest`), market `value` and `capital` stock, in 1947 dollars, of
  11 US firms (`firm`) in each `year` from 1935 to 1954. From Grunfeld's thesis, as recreated by
  Kleiber and Zeileis (2008), "The Grunfeld Data at 50".
- `shuttle`: the 657 flights from New York LaGuardia that arrived in Boston in June and July 2013.
  `hour` is the scheduled departure on that `date`, `delay` is the arrival's in minutes, and `late`
  marks one of 15 or more. From the US Bureau of Transportation Statistics, by way of Hadley
  Wickham's nycflights13, which is under CC0.
"""

from pathlib import Path

import pandas as pd

from genboot.errors import GenbootError, listed


def path(name: str) -> Path:
    """The CSV file of a data set: "anes96", "engel", "grunfeld" or "shuttle"."""
    files = {file.stem: file for file in sorted(Path(__file__).parent.glob("*.csv"))}
    if name not in files:
        raise GenbootError(f"There is no data set {name!r}. The data sets are {listed(files)}.")
    return files[name]


def load(name: str) -> pd.DataFrame:
    """A data set as a pandas frame: "anes96", "engel", "grunfeld" or "shuttle"."""
    return pd.read_csv(path(name))
