import base64
import re
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest

from duality.views import playground as playground_module
from duality.views.playground import Playground
from duality.views.pointer_canvas import PointerCanvas, PointerEvent
from formulations import InputError

# The part of anywidget's model that the front end uses. Messages reach Python in order.
HOST_PAGE = """<body style="height: 300vh"><div style="width: 400px"></div><script type="module">
import widget from "./widget.js";
const state = { description: "plot" }, listeners = {};
window.queue = Promise.resolve();
const exchange = async (message) => {
  const { png, replies } = await sendToKernel(message);
  state.png = Uint8Array.from(atob(png), (character) => character.charCodeAt(0));
  if (message.type === "draw") listeners["change:png"]();
  replies.forEach((reply) => listeners["msg:custom"](reply));
};
const model = {
  get: (name) => state[name],
  on: (name, listener) => (listeners[name] = listener),
  send: (message) => void (window.queue = queue.then(() => exchange(message))),
};
const el = document.querySelector("div");
window.start = () => widget.render({ model, el, signal: new AbortController().signal });
window.waitUntilIdle = async () => {
  for (let last; last !== queue; await last) last = queue;
  await el.firstChild.decode();
};
</script>"""


@pytest.fixture
def playground():
    return Playground([[-1, 0], [1, 0], [2, 1.5], [-2, -1.5]], [-1, 1, 1, -1])


def convert_to_fractions(playground, point):
    """The position of the data `point`, as fractions of the figure from its bottom left."""
    ax = playground._boundary_ax
    return ax.figure.transFigure.inverted().transform(ax.transData.transform(point))


def send_event(playground, event_type, point, is_secondary=False):
    x, y = convert_to_fractions(playground, point)
    playground._handle_pointer(PointerEvent(event_type, x, y, 0.02, is_secondary))


def test_dragging_a_support_vector_moves_the_boundary(playground):
    playground.hard.value = True
    before = playground.solution
    send_event(playground, "press", (1.05, 0))
    send_event(playground, "move", (0.05, 0))
    assert playground.solution.w == pytest.approx([2, 0])
    assert before.w == pytest.approx([1, 0]) and before.model.X[1, 0] == 1


def test_point_that_makes_hard_margin_infeasible_can_be_removed(playground):
    playground.hard.value, playground.tool.value = True, 1
    send_event(playground, "press", (-1.5, -0.75))
    playground.X[-1] = -1.5, -0.75  # exactly between two points of the other class
    playground.kernel.value = "RBF"
    assert playground.solution.predict(playground.X).tolist() == [-1, 1, 1, -1, 1]
    playground.kernel.value = "linear"
    assert playground.solution is None and "Untick “hard margin”" in playground.notice.value
    playground._draw_frame()
    send_event(playground, "press", (-1.5, -0.75), is_secondary=True)
    assert playground.solution.value == pytest.approx(0.5) and playground.notice.value == ""


def test_C_bounds_alpha(playground):
    playground.C.value = 0.01
    assert playground.solution.alpha == pytest.approx(0.01)


def test_message_names_the_missing_class_and_reset_restores_it(playground):
    initial_points, playground.tool.value = playground.X.copy(), 0
    for indices, button in (([1, 2], "add class +1"), ([0, 3], "add class −1")):
        for point in initial_points[indices]:
            send_event(playground, "press", point)
        assert playground.solution is None and f"Click “{button}”" in playground.message
        playground._draw_frame()
    playground.reset.click()
    assert np.array_equal(playground.solution.model.X, initial_points)


def test_no_point_is_added_outside_the_axes_or_beyond_the_limit(playground, monkeypatch):
    send_event(playground, "press", (-3.2, 0))
    monkeypatch.setattr(playground_module, "MAX_ROWS", 4)
    send_event(playground, "press", (0, 1))
    assert len(playground.X) == 4 and "Click “remove”" in playground.notice.value


def test_hard_margin_shows_equal_primal_and_dual_values():
    playground = Playground()
    playground.hard.value, playground.kernel.value = True, "RBF"
    for gamma in (0.01, 0.1, 0.5, 3, 30):
        playground.gamma.value, pattern = gamma, r">(?:primal|dual)</td><td[^>]*>([^<]*)"
        expected = pytest.approx([playground.solution.value] * 2, rel=1e-7)
        assert list(map(float, re.findall(pattern, playground.tables.value))) == expected


def test_users_names_and_ranges_are_kept():
    X = pd.DataFrame({"age": [25, 30, 50, 60], "<income>": [2e4, 3e4, 9e4, 12e4]})
    playground = Playground(X, ["no", "no", "yes", "yes"])
    ax = playground._boundary_ax
    assert ax.bbox.width > ax.bbox.height and ax.get_xlabel() == "age"
    assert "class yes" in [text.get_text() for text in ax.get_legend().get_texts()]
    playground.tool.label, playground.kernel.value = "add class yes", "RBF"
    send_event(playground, "press", (40, 1e5))
    assert playground.solution.model.labels[-1] == "yes"
    # With a γ for data of unit scale, every unseen point would get the same class.
    assert playground.solution.predict([[40, 25_000], [40, 95_000]]).tolist() == ["no", "yes"]
    assert "&lt;income&gt; has the larger range" in playground.notice.value


@pytest.mark.parametrize(
    "arguments, message",
    [
        ([np.eye(2)], "both X and y"),
        ([np.eye(3), [0, 1, 1]], "needs 2 features, but X has 3"),
        ([np.eye(2), [0, 1], ["a"]], "1 names for 2 features"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        Playground(*arguments)


@pytest.fixture
def page(playground, open_page, tmp_path, monkeypatch):
    """The front end in a browser, connected to `playground`."""
    canvas, replies = playground.canvas, []
    monkeypatch.setattr(canvas, "send", replies.append)

    def handle_message(message):
        replies.clear()
        canvas._handle_custom_msg(message, [])
        return {"png": base64.b64encode(canvas.png).decode(), "replies": list(replies)}

    (tmp_path / "widget.js").write_text(PointerCanvas._esm, encoding="utf-8")
    page = open_page(HOST_PAGE, has_touch=True)
    page.expose_function("sendToKernel", handle_message)
    page.evaluate("start(), waitUntilIdle()")
    return page


def convert_to_pixels(playground, page, point):
    (x, y), box = convert_to_fractions(playground, point), page.locator("img").bounding_box()
    return {"x": box["x"] + x * box["width"], "y": box["y"] + (1 - y) * box["height"]}


def test_release_outside_the_canvas_ends_the_drag(playground, page):
    start, outside, inside = (
        convert_to_pixels(playground, page, point) for point in [(1, 0), (9, 1), (0, -1)]
    )
    page.mouse.move(**start)
    page.mouse.down()
    page.mouse.move(**outside, steps=3)
    page.mouse.up()
    page.mouse.move(**inside, steps=3)
    page.mouse.click(**convert_to_pixels(playground, page, (-1, 0)), button="right")
    page.evaluate("waitUntilIdle()")
    right_limit = playground._boundary_ax.get_xlim()[1]
    expected = [[right_limit, 1], [2, 1.5], [-2, -1.5]]
    assert playground.X == pytest.approx(np.array(expected), abs=0.03)


def test_finger_adds_and_drags_a_point_without_scrolling(playground, page):
    start, end = (convert_to_pixels(playground, page, point) for point in [(0, -1.5), (0, 1.5)])
    initial_png, session = playground.canvas.png, page.context.new_cdp_session(page)
    page.touchscreen.tap(**start)
    for event_type, points in (("touchStart", [start]), ("touchMove", [end]), ("touchEnd", [])):
        session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})
    page.evaluate("waitUntilIdle()")
    assert playground.X[4:] == pytest.approx(np.array([[0, 1.5]]), abs=0.03)
    assert page.evaluate("scrollY") == 0 and playground.canvas.png != initial_png


def test_notebook_cell_explains_a_state_without_a_solution(capsys):
    notebook = nbformat.read(Path(__file__).parents[2] / "notebooks" / "11-playground.ipynb", 4)
    (cell,) = (cell for cell in notebook.cells if "duality.verify(playground" in cell.source)
    playground = Playground()
    playground.hard.value = True
    exec(cell.source, {"playground": playground})
    assert "not separable" in capsys.readouterr().out
