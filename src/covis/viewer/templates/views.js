// A view has a pose (position, and axes: right, down, forward), a lens (size, focal, centre) and a distance to its target.
const element = id => document.getElementById(id);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const cross = (a, b) => [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];
const step = (from, direction, length) => from.map((value, i) => value + length * direction[i]);
const minus = (a, b) => step(a, b, -1);
const mix = (a, b, share) => step(a, minus(b, a), share);
const unit = v => step([0, 0, 0], v, 1 / (Math.hypot(...v) || 1));
const DEGREE = Math.PI / 180, NEAR_SHARE = 0.03;

const targetOf = view => step(view.position, view.axes[2], view.distance);
const localTo = (view, point) => view.axes.map(axis => dot(axis, minus(point, view.position)));

// Roughly in radians. A step along the camera's axis changes the picture less than one across it.
function gapBetween(view, camera) {
  const [right, down, ahead] = localTo(camera, view.position).map(length => length / camera.distance);
  return Math.hypot(...minus(view.axes[2], camera.axes[2]), right, down, ahead / 4);
}

function turned(v, axis, angle) {
  const across = cross(axis, v);
  return step(step(v, across, Math.sin(angle)), cross(axis, across), 1 - Math.cos(angle));
}

function lookingAt(target, view) {
  return { ...view, position: step(target, view.axes[2], -view.distance) };
}

// The target goes straight and the view turns about it, so the subject stays in sight even between opposite sides.
function between(a, b, share) {
  const sum = a.axes.reduce((total, axis, i) => step(total, cross(axis, b.axes[i]), 0.5), [0, 0, 0]);
  const cosine = (a.axes.reduce((total, axis, i) => total + dot(axis, b.axes[i]), 0) - 1) / 2;
  const pivot = Math.hypot(...sum) > 1e-6 ? unit(sum) : unit(step(a.axes[1], b.axes[1], 1));
  const axes = a.axes.map(axis => turned(axis, pivot, share * Math.atan2(Math.hypot(...sum), cosine)));
  const lens = Object.fromEntries(["size", "focal", "centre"].map(key => [key, mix(a[key], b[key], share)]));
  const distance = a.distance + share * (b.distance - a.distance);
  return lookingAt(mix(targetOf(a), targetOf(b), share), { ...lens, axes, distance });
}

// The view's lens in a window of this size. A scene fills the window, and an object fits inside it.
function fitted(view, size, fills) {
  const zoom = (fills ? Math.max : Math.min)(size[0] / view.size[0], size[1] / view.size[1]);
  const corner = size.map((side, i) => (side - zoom * view.size[i]) / 2);
  return { ...view, size, corner, focal: view.focal.map(focal => zoom * focal), centre: step(corner, view.centre, zoom) };
}

const pixelOf = (view, local) => [0, 1].map(i => view.centre[i] + view.focal[i] * local[i] / local[2]);

function frames(view, point) {
  const local = localTo(view, point);
  return local[2] > 0 && pixelOf(view, local).every((value, i) => value >= 0 && value <= view.size[i]);
}
