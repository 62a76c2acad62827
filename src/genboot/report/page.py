"""The HTML report: one file that needs no network and runs no script."""

import base64
import io
import platform
import warnings
from collections.abc import Mapping, Sequence
from importlib import metadata

from matplotlib import rc_context
from matplotlib.figure import Figure

from genboot.report.summary import Summary
from genboot.report.text import printable, render_template

_PACKAGES = ("genboot", "numpy", "scipy", "pandas", "formulaic", "jax", "numba")


def render_page(
    summaries: Sequence[Summary],
    figures: Mapping[str, Figure],
    provenance: Mapping[str, str],
    warned: Sequence[str] = (),
) -> str:
    """Lay out a report.

    Args:
        summaries: The result's, then any others, such as its audit's.
        figures: By caption.
        provenance: What it takes to run the job again, such as the seed. Versions are added.
        warned: The warnings that the job gave.
    """
    versions = [f"{name} {metadata.version(name)}" for name in _PACKAGES]
    versions.append(f"Python {platform.python_version()}")
    content = {
        "summaries": summaries,
        "images": {caption: _data_uri(figure) for caption, figure in figures.items()},
        "provenance": {**provenance, "Versions": ", ".join(versions)},
        "warned": warned,
        "printable": printable,
    }
    return render_template("page.html", content, autoescape=True)


def _data_uri(figure: Figure) -> str:
    image = io.BytesIO()
    # Labels stay text for the browser to draw, since it has fonts for every script.
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing from")
        figure.savefig(image, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
