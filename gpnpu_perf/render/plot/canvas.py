"""A matplotlib figure that is laid out in pixels, so that shading knows how wide one is."""

import io
import warnings
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font

from gpnpu_perf.analysis.panels import Axis, Panel
from gpnpu_perf.common.files import SIGNATURE
from gpnpu_perf.render.table import display_unit, printable, time_text

DPI = 120
_POINTS_PER_PIXEL = 72 / DPI
# The colours of every picture.
INK, FAINT, ALARM, FLOOR = "#1f2933", "#6b7683", "#c62828", "#1f2933"
STALLS, NOTE, NOTE_PAPER = "#a85d00", "#5b3fa8", "#f3effc"
# The sizes of a picture's parts, in pixels.
WIDTH, LEFT, RIGHT, TITLE, TICKS, FOOTER = 1440, 150, 36, 40, 22, 62
LANE, ROW, LANE_GAP, LABELS = 18, 13, 4, 24
TEXT, SMALL = 13, 11
COLUMNS = WIDTH - LEFT - RIGHT


class Picture(Figure):
    """A Figure that a notebook shows whether or not pyplot was ever imported."""

    def _repr_png_(self) -> bytes:
        return encoded(self, "png")


def encoded(figure: Figure, form: str) -> bytes:
    """The same bytes for the same picture."""
    data = io.BytesIO()
    anonymous: dict[str, Any] = (
        {"Date": None, "Creator": None} if form == "svg" else {"Software": SIGNATURE}
    )
    settings = {"svg.hashsalt": "gpnpu-perf", "savefig.bbox": "standard"}
    with warnings.catch_warnings(), matplotlib.rc_context(settings):  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(data, format=form, dpi=DPI, metadata=anonymous)
    return data.getvalue()


def text_style(pixels: float, colour: str, **style: Any) -> dict[str, Any]:
    """Keywords for `text`. A name with dollar signs in it is not a formula."""
    size = pixels * _POINTS_PER_PIXEL
    plain = {"parse_math": False, "usetex": False, "family": "DejaVu Sans", "va": "center"}
    return plain | {"fontsize": size, "color": colour} | style


def width_of(text: str, pixels: float) -> float:
    font = get_font(findfont("DejaVu Sans"))
    font.set_size(pixels * _POINTS_PER_PIXEL, DPI)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        font.set_text(text)
    return font.get_width_height()[0] / 64


def shortened(text: str, room: float, pixels: float) -> str:
    """As much of the text as fits into `room` pixels, or nothing if too little does."""
    text = printable(text[:300])
    width = width_of(text, pixels)
    if width <= room:
        return text
    kept = int(len(text) * room / width) - 2
    return text[:kept].rstrip() + "…" if kept >= 10 else ""


class Frame:
    """One panel's coordinates. y is in pixels from its top, and x in the axis's unit."""

    def __init__(self, axes: Axes, panel: Panel, axis: Axis) -> None:
        self.axes, self.panel, self.unit = axes, panel, axis.unit
        size = display_unit(axis.unit, axis.end - axis.start)[1]
        self.left, self.right = axis.start / size, axis.end / size
        self.pixel = (self.right - self.left) / COLUMNS

    def x(self, time: Any) -> Any:
        share = (time - self.panel.start) / (self.panel.end - self.panel.start)
        return self.left + np.clip(share, 0, 1) * (self.right - self.left)

    def time_text(self, ticks: int) -> str:
        return time_text(ticks * self.panel.scale, self.unit)
