// The front end of `PointerCanvas`: shows its frames, and reports the mouse, a pen or a finger.

const MOUSE_RADIUS = 14; // CSS pixels within which a press selects a marker
const TOUCH_RADIUS = 24;

function render({ model, el, signal }) {
  const image = el.appendChild(new Image());
  image.alt = model.get("description");
  image.draggable = false;
  // Without touch-action, the browser would scroll the page instead of reporting a finger's drag.
  image.style.cssText = `display: block; width: 100%; cursor: crosshair; touch-action: none;
    user-select: none; -webkit-user-select: none; -webkit-touch-callout: none`;

  let isDrawing = false;
  let isStale = false;
  let pointerId = null; // of the drag in progress
  let pendingMove = null;

  function showFrame() {
    URL.revokeObjectURL(image.src);
    image.src = URL.createObjectURL(new Blob([model.get("png")], { type: "image/png" }));
  }

  function sendPendingMove() {
    if (pendingMove) model.send(pendingMove);
    pendingMove = null;
  }

  // One frame at a time, from the latest position, so that fast input does not queue solves.
  function requestFrame() {
    if (isDrawing || !(isStale || pendingMove)) return;
    sendPendingMove();
    [isDrawing, isStale] = [true, false];
    model.send({ type: "draw" });
  }

  function createMessage(type, event) {
    const box = image.getBoundingClientRect();
    return {
      type,
      x: (event.clientX - box.left) / box.width,
      y: (box.bottom - event.clientY) / box.height,
      radius: (event.pointerType === "touch" ? TOUCH_RADIUS : MOUSE_RADIUS) / box.width,
      is_secondary: event.button === 2 || event.ctrlKey, // Ctrl-click is macOS's right-click
    };
  }

  image.onpointerdown = (event) => {
    if (!event.isPrimary || event.button === 1) return;
    pointerId = event.pointerId;
    image.setPointerCapture(pointerId); // so that a release outside the image arrives too
    model.send(createMessage("press", event));
  };
  image.onpointermove = (event) => {
    if (event.pointerId !== pointerId) return;
    pendingMove = createMessage("move", event);
    requestFrame();
  };
  image.onlostpointercapture = (event) => {
    if (event.pointerId !== pointerId) return;
    pointerId = null;
    sendPendingMove();
  };
  image.oncontextmenu = (event) => {
    event.preventDefault();
    event.stopPropagation(); // JupyterLab has a menu of its own
  };

  model.on("change:png", showFrame);
  model.on("msg:custom", (message) => {
    if (message.type === "drawn") isDrawing = false;
    if (message.type === "stale") isStale = true;
    requestFrame();
  });
  signal.addEventListener("abort", () => URL.revokeObjectURL(image.src));
  showFrame();
  model.send({ type: "draw" }); // the state may have changed while there was no view
}

export default { render };
