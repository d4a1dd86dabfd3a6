"""A Matplotlib figure as a widget that fits its container and takes mouse, pen and touch input.

ipympl's canvas has a fixed size and listens only for mouse events, which a finger's drag and a
release outside the canvas do not produce.
"""

import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import anywidget
import traitlets
from matplotlib.figure import Figure

PNG_COMPRESSION_LEVEL = 1  # the fastest


@dataclass(frozen=True)
class PointerEvent:
    """A press, or a move while pressed. Lengths are fractions of the figure, from its bottom left.

    `radius`, a fraction of the width, is the distance within which the press selects a marker.
    """

    type: Literal["press", "move"]
    x: float
    y: float
    radius: float
    is_secondary: bool


class PointerCanvas(anywidget.AnyWidget):
    """Shows `png`. After `request_frame`, the browser calls `draw_frame` when it is ready."""

    _esm = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")
    png = traitlets.Bytes().tag(sync=True)
    description = traitlets.Unicode().tag(sync=True)

    def __init__(
        self,
        description: str,
        handle_pointer: Callable[[PointerEvent], None],
        draw_frame: Callable[[], None],
    ) -> None:
        super().__init__(description=description)
        self._handle_pointer, self._draw_frame = handle_pointer, draw_frame
        self.on_msg(self._handle_message)

    def request_frame(self) -> None:
        self.send({"type": "stale"})

    def _handle_message(self, widget: object, message: dict, buffers: object) -> None:
        if message["type"] != "draw":
            self._handle_pointer(PointerEvent(**message))
            return
        try:
            self._draw_frame()
        finally:
            self.send({"type": "drawn"})


def render_png(figure: Figure) -> bytes:
    """The whole figure, whatever the savefig entries of rcParams are."""
    buffer = io.BytesIO()
    figure.canvas.print_png(buffer, pil_kwargs={"compress_level": PNG_COMPRESSION_LEVEL})
    return buffer.getvalue()
