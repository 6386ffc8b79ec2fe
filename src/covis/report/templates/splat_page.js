const FRAGMENT = `
in vec3 colour;
in float opacity;
in vec2 offset;
out vec4 result;
void main() {
  float alpha = min(opacity * exp(-dot(offset, offset) / 2.), .999);
  result = vec4(colour * alpha, alpha);
}`;
const TEXTURE_WIDTH = 4096, DEPTH_BINS = 1 << 20, NEAR_SHARE = 0.03;

const element = id => document.getElementById(id);
const canvas = document.querySelector("canvas");
const gl = canvas.getContext("webgl2", { alpha: false, antialias: false, depth: false });
const scene = JSON.parse(element("scene").textContent);
const count = scene.count, layerCount = scene.low.length / 4;

const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const cross = (a, b) => [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];
const step = (from, direction, length) => from.map((value, i) => value + length * direction[i]);

function turned(v, axis, angle) {
  const across = cross(axis, v);
  return step(step(v, across, Math.sin(angle)), cross(axis, across), 1 - Math.cos(angle));
}

async function readData() {
  const text = atob(element("data").textContent), bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  element("data").remove();
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).arrayBuffer();
}

function compile() {
  const program = gl.createProgram();
  for (const [kind, source] of [[gl.VERTEX_SHADER, element("vertex").textContent], [gl.FRAGMENT_SHADER, FRAGMENT]]) {
    const shader = gl.createShader(kind);
    gl.shaderSource(shader, `#version 300 es\n#define LAYERS ${layerCount}\nprecision highp float;\n${source}`);
    gl.compileShader(shader);
    gl.attachShader(program, shader);
  }
  gl.linkProgram(program);
  if (!gl.getProgramParameter(program, gl.LINK_STATUS)) throw new Error(gl.getProgramInfoLog(program));
  return program;
}

function bindTexture(kind, unit, name) {
  gl.activeTexture(gl.TEXTURE0 + unit);
  gl.bindTexture(kind, gl.createTexture());
  gl.texParameteri(kind, gl.TEXTURE_MIN_FILTER, gl.NEAREST);
  gl.texParameteri(kind, gl.TEXTURE_MAG_FILTER, gl.NEAREST);
  gl.uniform1i(uniform(name), unit);
}

function upload() {
  const height = Math.ceil(count / TEXTURE_WIDTH), texels = TEXTURE_WIDTH * height;
  const floats = new Float32Array(3 * texels), bytes = new Uint8Array(4 * texels * layerCount);
  floats.set(centres);
  for (let layer = 0; layer < layerCount; layer++)
    bytes.set(new Uint8Array(data, (12 + 4 * layer) * count, 4 * count), 4 * texels * layer);
  bindTexture(gl.TEXTURE_2D, 0, "centres");
  gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGB32F, TEXTURE_WIDTH, height, 0, gl.RGB, gl.FLOAT, floats);
  bindTexture(gl.TEXTURE_2D_ARRAY, 1, "layers");
  gl.texImage3D(gl.TEXTURE_2D_ARRAY, 0, gl.RGBA8, TEXTURE_WIDTH, height, layerCount, 0, gl.RGBA, gl.UNSIGNED_BYTE, bytes);
  gl.uniform4fv(uniform("low"), scene.low);
  gl.uniform4fv(uniform("span"), scene.span);

  const index = gl.getAttribLocation(program, "index");
  gl.bindBuffer(gl.ARRAY_BUFFER, gl.createBuffer());
  gl.enableVertexAttribArray(index);
  gl.vertexAttribIPointer(index, 1, gl.UNSIGNED_INT, 0, 0);
  gl.vertexAttribDivisor(index, 1);
  gl.enable(gl.BLEND);
  gl.blendFunc(gl.ONE, gl.ONE_MINUS_SRC_ALPHA);
}

// A counting sort on the floats' own bits, which are spaced like log depth: far outliers cost no precision.
function farToNear() {
  const [x, y, z] = view.axes[2], start = dot(view.axes[2], view.position), near = NEAR_SHARE * view.distance;
  const one = 0x3f800000;
  starts.fill(0);
  for (let i = 0; i < count; i++) {
    depths[i] = (x * centres[3 * i] + y * centres[3 * i + 1] + z * centres[3 * i + 2] - start) / near;
    keys[i] = depths[i] > 1 ? Math.min((keys[i] - one) >> 8, DEPTH_BINS - 1) : -1;
    if (keys[i] >= 0) starts[keys[i]]++;
  }
  let total = 0;
  for (let bin = DEPTH_BINS - 1; bin >= 0; bin--) starts[bin] = total += starts[bin];
  for (let i = 0; i < count; i++) if (keys[i] >= 0) order[--starts[keys[i]]] = i;
  return order.subarray(0, total);
}

function draw() {
  waiting = false;
  const size = [canvas.clientWidth, canvas.clientHeight].map(side => Math.round(side * Math.min(devicePixelRatio, 2)));
  if (canvas.width !== size[0] || canvas.height !== size[1]) [canvas.width, canvas.height] = size;
  const zoom = Math.min(size[0] / view.size[0], size[1] / view.size[1]), visible = farToNear();
  gl.viewport(0, 0, ...size);
  gl.uniform2fv(uniform("size"), size);
  gl.uniform2fv(uniform("focal"), view.focal.map(focal => zoom * focal));
  gl.uniform2fv(uniform("centre"), size.map((side, i) => side / 2 + zoom * (view.centre[i] - view.size[i] / 2)));
  gl.uniform3fv(uniform("position"), view.position);
  gl.uniformMatrix3fv(uniform("axes"), false, view.axes.flat());
  gl.bufferData(gl.ARRAY_BUFFER, visible, gl.DYNAMIC_DRAW);
  gl.clear(gl.COLOR_BUFFER_BIT);
  gl.drawArraysInstanced(gl.TRIANGLE_STRIP, 0, 4, visible.length);
}

function show(changes) {
  view = { ...view, ...changes };
  if (!waiting) requestAnimationFrame(draw);
  waiting = true;
}

function goTo(number) {
  const total = scene.cameras.length;
  current = (number + total) % total;
  element("status").textContent = `View ${current + 1} of ${total}. Drag to turn, right-drag to move, scroll to zoom.`;
  show(scene.cameras[current]);
}

function orbit(dx, dy) {
  const target = step(view.position, view.axes[2], view.distance);
  const axes = view.axes.map(axis => turned(turned(axis, view.axes[0], -2 * dy), scene.down, 2 * dx));
  show({ axes, position: step(target, axes[2], -view.distance) });
}

function pan(dx, dy) {
  const reach = view.distance * view.size[1] / view.focal[1];
  show({ position: step(step(view.position, view.axes[0], -dx * reach), view.axes[1], -dy * reach) });
}

function zoom(factor) {
  show({ position: step(view.position, view.axes[2], view.distance * (1 - factor)), distance: view.distance * factor });
}

function listen() {
  const pointers = new Map(), apart = (a, b) => Math.max(Math.hypot(a.x - b.x, a.y - b.y), 1);
  canvas.onpointerdown = event => {
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event);
  };
  canvas.onpointerup = canvas.onpointercancel = event => pointers.delete(event.pointerId);
  canvas.onpointermove = event => {
    const last = pointers.get(event.pointerId);
    if (!last) return;
    pointers.set(event.pointerId, event);
    const other = [...pointers.values()].find(pointer => pointer !== event);
    const [dx, dy] = [event.x - last.x, event.y - last.y].map(move => move / canvas.clientHeight / pointers.size);
    if (other) zoom(apart(last, other) / apart(event, other));
    (other || event.shiftKey || event.buttons > 1 ? pan : orbit)(dx, dy);
  };
  canvas.onwheel = event => {
    event.preventDefault();
    zoom(Math.exp(event.deltaY / 1000));
  };
  canvas.oncontextmenu = event => event.preventDefault();
  element("previous").onclick = () => goTo(current - 1);
  element("next").onclick = () => goTo(current + 1);
  onresize = () => show({});
}

const program = compile(), uniform = name => gl.getUniformLocation(program, name);
element("status").textContent = "Loading…";
const data = await readData(), centres = new Float32Array(data, 0, 3 * count);
const depths = new Float32Array(count), keys = new Int32Array(depths.buffer);
const order = new Uint32Array(count), starts = new Uint32Array(DEPTH_BINS);
let view, current, waiting = false;
gl.useProgram(program);
upload();
listen();
goTo(0);
