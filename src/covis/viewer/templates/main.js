// The page's state, and its controls.
const FLIGHT_SECONDS = 0.4, AT_PHOTO = 1e-4, RADIANS_A_WINDOW = 2;
let scene, navigation, renderer, view;
let destination, motion = 0, isUntouched = true;

const isOn = id => element(id).ariaPressed === "true";
const inWindow = shown => fitted(shown, [innerWidth, innerHeight], scene.fills);
const nameOf = index => scene.names[index] ?? `View ${index + 1}`;
const current = () => navigation.nearest(destination ?? view, scene.cameras);

function report(message) {
  element("message").textContent = message;
  element("message").hidden = !message;
}

// It stays until the view is moved.
function say(note) {
  Object.assign(element("note"), { textContent: note, hidden: false });
}

function update() {
  const shown = inWindow(view), box = scene.crop && cropBox(scene), index = current();
  renderer.show(shown, { paintsSupport: isOn("covisibility"), hidesGuesses: isOn("guesses"), box });
  drawCameras(shown, isOn("cameras") ? navigation.cameras : [], scene.names);
  drawBox(shown, isOn("crop") && box);
  const coverage = navigation.coverage(targetOf(view));
  drawCompass(coverage.arcs, navigation.bearing(view.axes[2]));
  element("edge").hidden = element("beyond").hidden = !scene.count || !navigation.beyond(view, coverage);

  // Away from a photo the picker holds a hidden entry, so that choosing the nearest one counts as a change.
  const picker = element("photo"), isThere = gapBetween(destination ?? view, scene.cameras[index]) < AT_PHOTO;
  picker.options[0].text = `Near ${nameOf(index)}`;
  picker.selectedIndex = isThere ? index + 1 : 0;
  element("legend").hidden = !isOn("covisibility");
  element("cropping").hidden = !isOn("crop");
  if (box) element("crop-option").textContent = cropOption(scene);
  showPhoto(isOn("compare") && !destination ? index : null, shown);
}

function showPhoto(index, { corner, size }) {
  const frame = element("photo-frame");
  element("comparison").hidden = index === null;
  if (index === null) return;
  if (frame.firstChild?.getAttribute("src") !== `photo/${index}`) {
    const onerror = () => say(`The photo ${nameOf(index)} cannot be read.`);
    frame.replaceChildren(Object.assign(new Image(), { src: `photo/${index}`, alt: "", onerror }));
  }
  const [left, top, width, height] = [...corner, ...step(size, corner, -2)].map(pixels => `${pixels}px`);
  Object.assign(frame.firstChild.style, { left, top, width, height });
}

// Ends any flight, and the playing and comparing that a new view would contradict.
function halt(...switches) {
  cancelAnimationFrame(motion);
  destination = null;
  for (const id of switches) element(id).ariaPressed = false;
}

function move(next) {
  halt("play", "compare");
  [view, isUntouched] = [next, false];
  element("hint").hidden = element("note").hidden = true;
  update();
}

function animate(seconds, viewAt, done = () => {}) {
  const began = performance.now(), frame = () => {
    const share = seconds ? Math.min((performance.now() - began) / 1000 / seconds, 1) : 1;
    view = viewAt(share);
    if (share < 1) motion = requestAnimationFrame(frame);
    else {
      destination = null;
      done();
    }
    update();
  };
  frame();
}

function fly(to, done) {
  const from = view, seconds = matchMedia("(prefers-reduced-motion)").matches ? 0 : FLIGHT_SECONDS;
  halt();
  destination = to;
  animate(seconds, share => share < 1 ? between(from, to, (1 - Math.cos(Math.PI * share)) / 2) : to, done);
}

function goTo(index) {
  halt("play");
  isUntouched = false;
  fly(scene.cameras.at(index % scene.cameras.length));
}

function reset() {
  halt("play", "compare");
  isUntouched = true;
  fly(scene.count ? scene.opening : navigation.overview(scene.opening, inWindow));
}

function play() {
  const { path, seconds } = scene;
  halt("compare");
  isUntouched = false;
  if (isOn("play")) fly(path[0], () => animate(seconds, share => {
    const place = share * (path.length - 1), index = Math.min(Math.floor(place), path.length - 2);
    return between(path[index], path[index + 1], place - index);
  }, () => halt("play")));
}

const actions = {
  reset,
  zoom: factor => move(navigation.zoom(view, factor)),
  pan: (dx, dy) => move(navigation.pan(view, -dx / inWindow(view).focal[0], -dy / inWindow(view).focal[1])),
  orbit: (dx, dy) => move(navigation.orbit(view, ...[dx, dy].map(pixels => RADIANS_A_WINDOW * pixels / innerHeight))),
  drag: (dx, dy, x) => isOn("compare") ? actions.split(x) : actions.orbit(dx, dy),
  split: x => element("comparison").style.setProperty("--split", `${clamp(x, 0, innerWidth)}px`),
  tap(x, y) {
    const index = cameraAt(x, y);
    if (index !== null) goTo(index);
    else if (isOn("compare")) actions.split(x);
  },
};

function listen() {
  const effects = {
    play,
    compare: () => isOn("compare") && goTo(current()),
    // From a photo's place the other cameras are beside or behind the view.
    cameras: () => isOn("cameras") && !isOn("compare") && !isOn("play") && fly(navigation.overview(view, inWindow)),
  };
  for (const button of document.querySelectorAll("[aria-pressed]")) button.onclick = () => {
    button.ariaPressed = !isOn(button.id);
    effects[button.id]?.();
    update();
  };
  element("reset").onclick = reset;
  element("previous").onclick = () => goTo(current() - 1);
  element("next").onclick = () => goTo(current() + 1);
  element("photo").onchange = event => goTo(event.target.selectedIndex - 1);
  onresize = update;
  listenToInput(actions);
  listenToCrop(update);
}

// While a splat trains, each scene has slightly different units.
function carried(from, to) {
  const position = minus(step(from.origin, view.position, 1 / from.zoom), to.origin).map(value => value * to.zoom);
  return { ...view, position, distance: view.distance * to.zoom / from.zoom };
}

function present(next, blocks) {
  const last = scene;
  view = last ? carried(last, next) : next.opening;
  [scene, navigation] = [next, new Navigation(next)];
  document.title = document.querySelector("h1").textContent = scene.title;
  renderer.load(scene, blocks);
  if (!last) listen();
  if (String(last?.names) !== String(scene.names)) {  // A run may drop views after it has shown them.
    element("photo").replaceChildren(Object.assign(new Option(), { hidden: true }), ...scene.cameras.map((_, i) => new Option(nameOf(i))));
    element("photo-frame").replaceChildren();
  }
  const offered = {
    compass: scene.names.length, cameras: scene.names.length, compare: scene.photos.length,
    covisibility: scene.supported, guesses: scene.supported, crop: scene.count,
  };
  for (const [id, isOffered] of Object.entries(offered)) element(id).toggleAttribute("hidden", !isOffered);
  for (const bar of document.querySelectorAll("header, footer")) bar.hidden = false;
  if (!scene.count) element("cameras").ariaPressed = true;
  if (isUntouched && !last?.count) view = scene.count ? scene.opening : navigation.overview(scene.opening, inWindow);
  update();
}

onerror = (message, file, line, column, error) => report(error?.message ?? message);
try {
  renderer = new Renderer(report);
  report("Loading…");
  for await (const { scene: next, blocks, note } of IS_SERVED ? served() : embedded(report)) {
    if (next) present(next, blocks);
    say(note);
    report(scene ? "" : note);
  }
} catch (error) {
  report(error.message);
}
