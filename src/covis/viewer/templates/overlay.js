// What is drawn over the splat: the cameras, the crop box and the compass.
const FRUSTUM = 0.03;  // Its depth, as a share of the subject's distance.
const TOUCH_RADIUS = 22, LABEL_WIDTH = 7, LABEL_HEIGHT = 14;

function shape(tag, attributes, ...children) {
  const node = document.createElementNS(element("overlay").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function cornersOf(camera, depth) {
  return [[0, 0], [1, 0], [1, 1], [0, 1]].map(corner => [0, 1].reduce(
    (point, i) => step(point, camera.axes[i], depth * (corner[i] * camera.size[i] - camera.centre[i]) / camera.focal[i]),
    step(camera.position, camera.axes[2], depth)));
}

// Far ones first. A name is left out where it would lie on a nearer camera's.
function drawCameras(view, cameras, names) {
  const labels = [], shown = cameras.map((camera, index) => {
    const depth = FRUSTUM * camera.distance;
    return { index, depth, locals: [camera.position, ...cornersOf(camera, depth)].map(point => localTo(view, point)) };
  }).filter(({ depth, locals }) => locals.every(local => local[2] > depth)).sort((a, b) => a.locals[0][2] - b.locals[0][2]);
  element("frustums").replaceChildren(...shown.map(({ index, locals }) => {
    const [apex, ...rim] = locals.map(local => pixelOf(view, local)), [x, y] = mix(rim[0], rim[2], 0.5);
    const faces = rim.map((corner, i) => shape("path", { d: `M${apex}L${corner}L${rim[(i + 1) % 4]}Z` }));
    const label = { x, y: Math.min(apex[1], ...rim.map(corner => corner[1])) - 5, half: LABEL_WIDTH * names[index].length / 2 };
    const isFree = labels.every(other => Math.abs(other.x - x) > other.half + label.half || Math.abs(other.y - label.y) > LABEL_HEIGHT);
    if (isFree) labels.push(label);
    return shape("g", { "data-camera": index, "data-x": x, "data-y": y, role: "button", "aria-label": names[index] },
      shape("title", {}, names[index]), shape("circle", { cx: x, cy: y, r: TOUCH_RADIUS }), shape("path", { d: `M${rim.join("L")}Z` }),
      ...faces, ...isFree ? [shape("text", { x, y: label.y }, names[index])] : []);
  }).reverse());
}

// Small cameras' targets overlap, so of all those under the pointer it is the one with the nearest middle.
function cameraAt(x, y) {
  const gap = node => Math.hypot(node.dataset.x - x, node.dataset.y - y);
  const under = document.elementsFromPoint(x, y).map(node => node.closest("[data-camera]")).filter(Boolean);
  return under.length ? Number(under.sort((a, b) => gap(a) - gap(b))[0].dataset.camera) : null;
}

function drawBox(view, box) {
  const near = NEAR_SHARE * view.distance, lines = [];
  const corner = bits => localTo(view, box.axes.reduce((point, axis, i) => step(point, axis, box.corners[bits >> i & 1][i]), [0, 0, 0]));
  for (let bits = 0; box && bits < 8; bits++) for (const bit of [1, 2, 4].filter(bit => !(bits & bit))) {
    const [close, far] = [corner(bits), corner(bits | bit)].sort((a, b) => a[2] - b[2]);
    const start = close[2] < near ? mix(close, far, (near - close[2]) / (far[2] - close[2])) : close;
    if (far[2] > near) lines.push(`M${pixelOf(view, start)}L${pixelOf(view, far)}`);
  }
  element("box").setAttribute("d", lines.join(""));
}

// From above, with the subject in the middle and the opening view at the bottom.
function drawCompass(arcs, bearing) {
  const place = angle => [-14 * Math.sin(angle), 14 * Math.cos(angle)], [x, y] = place(bearing);
  const path = arcs.map(([start, length]) => `M${place(start)}A14,14 0 0 1 ${place(start + length + 0.01)}`);
  document.querySelector("#compass path").setAttribute("d", path.join(""));
  Object.entries({ cx: x, cy: y }).forEach(([name, value]) => document.querySelector("#compass .eye").setAttribute(name, value));
}
