// Draws a splat, and only when something has changed. The order comes from a worker, and may be a frame behind.
const FRAGMENT = `
in vec3 colour;
in float opacity;
in vec2 offset;
out vec4 result;
void main() {
  float alpha = min(opacity * exp(-dot(offset, offset) / 2.), .999);
  result = vec4(colour * alpha, alpha);
}`;
const MOST_PIXELS = 2560 * 1440, RESTORE_SECONDS = 2;
// With no GPU, the browser stops the page until a frame on the canvas is done. So slow frames are drawn aside, and
// copied there when they are. The first is taken to be slow if it has many Gaussians.
const SLOW_SECONDS = 0.1, MANY = 250000;

class Renderer {
  // `report` is given a message when there is no picture, and an empty one when there is again.
  constructor(report) {
    this.report = report;
    this.sorter = new Worker(URL.createObjectURL(new Blob([element("sorter").textContent], { type: "text/javascript" })));
    this.sorter.onmessage = ({ data }) => this.sorted(data);
    this.attach(document.querySelector("canvas"));
  }

  attach(canvas) {
    this.canvas = canvas;
    this.gl = canvas.getContext("webgl2", { alpha: false, antialias: false, depth: false });
    if (!this.gl) throw new Error("This browser has no WebGL 2, or has turned it off. Reloading may help.");
    canvas.addEventListener("webglcontextlost", event => {
      event.preventDefault();
      canvas.ariaBusy = true;
      this.report("The graphics were reset. Restoring the picture…");
      setTimeout(() => this.replaceIfLost(), 1000 * RESTORE_SECONDS);
    });
    canvas.addEventListener("webglcontextrestored", () => this.restore());
  }

  // Not every browser gives a lost context back.
  replaceIfLost() {
    if (!this.gl.isContextLost()) return;
    const fresh = this.canvas.cloneNode();
    this.canvas.replaceWith(fresh);
    this.attach(fresh);
    this.restore();
  }

  restore() {
    this.program = this.uploaded = this.fence = this.aside = null;
    this.report("");
    this.redraw();
  }

  // The old splat stays in sight until the new one has been sorted.
  load(scene, blocks) {
    const centres = new Float32Array(3 * scene.count);
    let start = 0;
    blocks.forEach((block, i) => {
      const length = Math.min(3 * scene.width * scene.blockRows[i], centres.length - start);
      centres.set(new Float32Array(block, 0, length), start);
      start += length;
    });
    this.waiting = { scene, blocks, centres };
  }

  // `look` holds the shader's switches.
  show(view, look) {
    this.view = view;
    this.look = look;
    this.sort();
    this.redraw();
  }

  sort() {
    const { axes, position, distance } = this.view;
    const request = { forward: axes[2], start: dot(axes[2], position), near: NEAR_SHARE * distance };
    if (this.sorting || (!this.waiting && JSON.stringify(request) === this.lastRequest)) return;
    const centres = this.waiting?.centres;
    this.sorter.postMessage({ ...request, centres, width: (this.waiting ?? this.splat).scene.width }, centres ? [centres.buffer] : []);
    [this.sorting, this.waiting, this.lastRequest] = [this.waiting ?? this.splat, null, JSON.stringify(request)];
  }

  sorted(order) {
    [this.splat, this.sorting, this.order] = [this.sorting, null, order];
    this.sort();
    this.redraw();
  }

  redraw() {
    this.isStale = this.canvas.ariaBusy = true;
    this.frame ||= requestAnimationFrame(() => this.tick());
  }

  // A frame waits for the last to finish, so that a slow GPU drops frames and does not queue them.
  tick() {
    const gl = this.gl;
    this.frame = 0;
    if (gl.isContextLost() || !this.splat) return;
    if (this.fence && gl.getSyncParameter(this.fence, gl.SYNC_STATUS) === gl.SIGNALED) {
      gl.deleteSync(this.fence);
      this.fence = null;
      const wasAside = this.isSlow;
      this.isSlow = performance.now() - this.began > 1000 * SLOW_SECONDS;
      if (wasAside) return this.copyToCanvas();
    }
    if (!this.fence && this.isStale) {
      [this.isStale, this.began] = [false, performance.now()];
      this.isSlow ??= this.order.length > MANY;
      this.draw();
      this.fence = gl.fenceSync(gl.SYNC_GPU_COMMANDS_COMPLETE, 0);
      gl.flush();
    }
    if (this.fence) this.frame = requestAnimationFrame(() => this.tick());
    else this.canvas.ariaBusy = Boolean(this.sorting);
  }

  copyToCanvas() {
    const gl = this.gl, whole = [0, 0, this.canvas.width, this.canvas.height];
    gl.bindFramebuffer(gl.DRAW_FRAMEBUFFER, null);
    gl.blitFramebuffer(...whole, ...whole, gl.COLOR_BUFFER_BIT, gl.NEAREST);
    this.frame = requestAnimationFrame(() => this.tick());
  }

  drawAside(size) {
    const gl = this.gl, { frame, pixels } = this.aside ??= { frame: gl.createFramebuffer(), pixels: gl.createRenderbuffer() };
    gl.bindRenderbuffer(gl.RENDERBUFFER, pixels);
    gl.renderbufferStorage(gl.RENDERBUFFER, gl.RGB8, ...size);
    gl.bindFramebuffer(gl.FRAMEBUFFER, frame);
    gl.framebufferRenderbuffer(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.RENDERBUFFER, pixels);
  }

  draw() {
    const { gl, canvas, view, look } = this, uniform = name => gl.getUniformLocation(this.program, name);
    const ratio = Math.min(devicePixelRatio, 2, Math.sqrt(MOST_PIXELS / (view.size[0] * view.size[1])));
    const size = view.size.map(side => Math.max(Math.round(side * ratio), 1));
    if (canvas.width !== size[0] || canvas.height !== size[1]) [canvas.width, canvas.height] = size;
    if (this.isSlow) this.drawAside(size);
    gl.viewport(0, 0, ...size);
    gl.clear(gl.COLOR_BUFFER_BIT);
    if (!this.order.length) return;
    if (this.uploaded !== this.splat) this.upload();
    const { width } = this.splat.scene, rows = this.order.length / width;
    if (this.buffered !== this.order) gl.texSubImage2D(gl.TEXTURE_2D, 0, 0, 0, width, rows, gl.RED_INTEGER, gl.INT, this.buffered = this.order);
    for (const name of ["size", "focal", "centre"]) gl.uniform2fv(uniform(name), view[name].map((v, i) => v * size[i] / view.size[i]));
    gl.uniform3fv(uniform("position"), view.position);
    gl.uniform1f(uniform("near"), NEAR_SHARE * view.distance);
    gl.uniformMatrix3fv(uniform("axes"), false, view.axes.flat());
    gl.uniform1i(uniform("paintsSupport"), look.paintsSupport);
    gl.uniform1i(uniform("hidesGuesses"), look.hidesGuesses);
    gl.uniformMatrix3fv(uniform("boxAxes"), false, look.box.axes.flat());
    gl.uniform3fv(uniform("boxCorners"), look.box.corners.flat());
    gl.drawElementsInstanced(gl.TRIANGLES, 6 * width, gl.UNSIGNED_SHORT, 0, rows);
  }

  compile({ layers, width }) {
    const gl = this.gl, program = this.program = gl.createProgram();
    for (const [kind, source] of [[gl.VERTEX_SHADER, element("vertex").textContent], [gl.FRAGMENT_SHADER, FRAGMENT]]) {
      const shader = gl.createShader(kind);
      gl.shaderSource(shader, `#version 300 es\n#define LAYERS ${layers}\nprecision highp float;\n${source}`);
      gl.compileShader(shader);
      gl.attachShader(program, shader);
    }
    gl.linkProgram(program);
    if (!gl.getProgramParameter(program, gl.LINK_STATUS) && !gl.isContextLost()) throw new Error(gl.getProgramInfoLog(program));
    gl.useProgram(program);
    gl.uniform3fv(gl.getUniformLocation(program, "palette"), PALETTE);
    // A row of quads. An instance for each Gaussian would be many times slower where there is no GPU.
    const corners = Uint16Array.from({ length: 6 * width }, (_, i) => 4 * Math.floor(i / 6) + [0, 1, 2, 2, 1, 3][i % 6]);
    gl.bindBuffer(gl.ELEMENT_ARRAY_BUFFER, gl.createBuffer());
    gl.bufferData(gl.ELEMENT_ARRAY_BUFFER, corners, gl.STATIC_DRAW);
    gl.enable(gl.BLEND);
    gl.blendFunc(gl.ONE, gl.ONE_MINUS_SRC_ALPHA);
  }

  upload() {
    const gl = this.gl, { scene, blocks } = this.splat, { width, layers, blockRows } = scene;
    const height = blockRows.reduce((sum, rows) => sum + rows);
    if (height > gl.getParameter(gl.MAX_TEXTURE_SIZE)) throw new Error("This device's graphics cannot hold so many Gaussians.");
    if (this.uploaded?.scene.layers !== layers) this.compile(this.splat.scene);
    if (this.uploaded) this.textures.forEach(texture => gl.deleteTexture(texture));
    this.textures = [];
    this.bindTexture(gl.TEXTURE_2D, "centres");
    gl.texStorage2D(gl.TEXTURE_2D, 1, gl.RGB32F, width, height);
    blocks.forEach((block, i) =>
      gl.texSubImage2D(gl.TEXTURE_2D, 0, 0, i * blockRows[0], width, blockRows[i], gl.RGB, gl.FLOAT, new Float32Array(block)));
    this.bindTexture(gl.TEXTURE_2D_ARRAY, "layers");
    gl.texStorage3D(gl.TEXTURE_2D_ARRAY, 1, gl.RGBA8, width, height, layers);
    blocks.forEach((block, i) => gl.texSubImage3D(gl.TEXTURE_2D_ARRAY, 0, 0, i * blockRows[0], 0, width, blockRows[i], layers,
      gl.RGBA, gl.UNSIGNED_BYTE, new Uint8Array(block, 12 * width * blockRows[i])));
    this.bindTexture(gl.TEXTURE_2D, "order");  // It stays the active one.
    gl.texStorage2D(gl.TEXTURE_2D, 1, gl.R32I, width, height);
    for (const name of ["low", "span"]) gl.uniform4fv(gl.getUniformLocation(this.program, name), scene[name]);
    [this.uploaded, this.buffered] = [this.splat, null];
  }

  bindTexture(kind, name) {
    const gl = this.gl, slot = this.textures.push(gl.createTexture()) - 1;
    gl.activeTexture(gl.TEXTURE0 + slot);
    gl.bindTexture(kind, this.textures[slot]);
    gl.texParameteri(kind, gl.TEXTURE_MIN_FILTER, gl.NEAREST);
    gl.texParameteri(kind, gl.TEXTURE_MAG_FILTER, gl.NEAREST);
    gl.uniform1i(gl.getUniformLocation(this.program, name), slot);
  }
}
