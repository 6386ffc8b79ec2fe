// Mouse, touch and keys, turned into the calls of `actions`. Drags are in pixels.
const HINTS = {
  mouse: "Drag or use the arrow keys to turn. Right-drag to move. Scroll to zoom.",
  touch: "Drag to turn. Pinch to zoom. Move with two fingers.",
};
const TAP_PIXELS = 6, KEY_PIXELS = 20, KEY_ZOOM = 1.15, WHEEL_PIXELS = [1, 30, 600];  // By the wheel's unit.
const ARROWS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

function listenToInput(actions) {
  const stage = element("stage"), pointers = new Map(), apart = (a, b) => Math.max(Math.hypot(a.x - b.x, a.y - b.y), 1);
  const hintFor = kind => element("hint").textContent = HINTS[kind === "mouse" ? "mouse" : "touch"];
  let press = null;  // Until it becomes a drag.
  hintFor(matchMedia("(pointer: coarse)").matches ? "touch" : "mouse");
  addEventListener("pointerdown", event => hintFor(event.pointerType));

  stage.onpointerdown = event => {
    document.activeElement.blur();
    stage.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event);
    press = pointers.size === 1 && !event.button ? event : null;
  };
  stage.onpointerup = stage.onpointercancel = event => {
    pointers.delete(event.pointerId);
    if (press && event.type === "pointerup") actions.tap(event.x, event.y);
    press = null;
  };
  stage.onpointermove = event => {
    const last = pointers.get(event.pointerId);
    if (!last || (press && apart(press, event) < TAP_PIXELS)) return;
    press = null;
    pointers.set(event.pointerId, event);
    const other = [...pointers.values()].find(pointer => pointer !== event);
    const [dx, dy] = [event.x - last.x, event.y - last.y].map(move => move / pointers.size);
    if (other) actions.zoom(apart(last, other) / apart(event, other));
    if (other || event.shiftKey || event.buttons > 1) actions.pan(dx, dy);
    else actions.drag(dx, dy, event.x);
  };
  stage.onwheel = event => {
    event.preventDefault();
    actions.zoom(Math.exp(event.deltaY * WHEEL_PIXELS[event.deltaMode] / (event.ctrlKey ? 100 : 1000)));
  };
  // Otherwise a quick swipe counts as a fling, and the browser spends the next tap on stopping it.
  stage.addEventListener("touchmove", event => event.preventDefault(), { passive: false });
  stage.oncontextmenu = event => event.preventDefault();

  onkeydown = event => {
    if (event.target.matches("input, select") || event.ctrlKey || event.metaKey || event.altKey) return;
    const arrow = ARROWS[event.key]?.map(way => way * KEY_PIXELS);
    if (arrow) (event.shiftKey ? actions.pan : actions.orbit)(...arrow);
    else if ("+=-".includes(event.key)) actions.zoom(event.key === "-" ? KEY_ZOOM : 1 / KEY_ZOOM);
    else if (event.key === "Home") actions.reset();
    else return;
    event.preventDefault();
  };
}
