// Turning, moving and zooming, within what the photos cover.
const STEEPEST = 85 * DEGREE;
const MARGIN = 8 * DEGREE;  // A splat holds up this far past its photos.
const WIDEST_GAP = 100 * DEGREE;  // Bearings further apart do not cover what lies between them.
const SLOWING = 5 * DEGREE, SLOWEST = 0.2;
const NEAREST = 0.5, FARTHEST = 200, OVERVIEW = 4;  // The subject is 10 away.
const TURN = 2 * Math.PI;

class Navigation {
  constructor(scene) {
    this.down = scene.down;
    this.cameras = scene.names.length ? scene.cameras : [];
    this.right = this.levelRight(scene.opening);
    this.ahead = cross(this.right, this.down);
  }

  levelRight(view) {
    const right = cross(this.down, view.axes[2]);
    return unit(Math.hypot(...right) > 1e-3 ? right : cross(view.axes[1], this.down).map(v => v * dot(view.axes[2], this.down)));
  }

  bearing(direction) {
    return Math.atan2(dot(direction, this.right), dot(direction, this.ahead));
  }

  pitch(direction) {
    return Math.asin(clamp(dot(direction, this.down), -1, 1));
  }

  // The directions from which photos show this point: arcs of bearings, as a start and a length, and their pitches.
  coverage(point) {
    const sights = this.cameras.filter(camera => frames(camera, point)).map(camera => unit(minus(point, camera.position)));
    const bearings = sights.map(sight => this.bearing(sight)).sort((a, b) => a - b);
    const gaps = bearings.map((bearing, i) => (bearings[i + 1] ?? bearings[0] + TURN) - bearing);
    return { arcs: bearings.map((start, i) => [start, gaps[i] < WIDEST_GAP ? gaps[i] : 0]), pitches: sights.map(sight => this.pitch(sight)) };
  }

  // The angle by which a view is past the photos.
  beyond(view, { arcs, pitches } = this.coverage(targetOf(view))) {
    if (!this.cameras.length) return 0;
    if (!arcs.length) return Math.PI;
    const bearing = this.bearing(view.axes[2]), pitch = this.pitch(view.axes[2]);
    const around = Math.min(...arcs.map(([start, length]) => {
      const past = (bearing - start + TURN) % TURN;
      return clamp(past - length, 0, TURN - past);
    }));
    const above = Math.max(pitch - Math.max(...pitches), Math.min(...pitches) - pitch, 0);
    return Math.max(Math.hypot(around * Math.cos(pitch), above) - MARGIN, 0);
  }

  // In small steps, so that one long drag slows where many short ones would.
  orbit(view, across, up) {
    const target = targetOf(view), coverage = this.coverage(target);
    const steps = Math.ceil(Math.hypot(across, up) / DEGREE);
    for (let i = 0; i < steps; i++) {
      const past = this.beyond(view, coverage);
      const outwards = this.beyond(this.turn(view, across / steps, up / steps), coverage) > past;
      const gain = outwards ? Math.max(1 / (1 + past / SLOWING), SLOWEST) : 1;
      view = this.turn(view, gain * across / steps, gain * up / steps);
    }
    return lookingAt(target, view);
  }

  turn(view, across, up) {
    const pitch = this.pitch(view.axes[2]), limit = Math.max(STEEPEST, Math.abs(pitch));
    const tilt = clamp(pitch + up, -limit, limit) - pitch, right = this.levelRight(view);
    return { ...view, axes: view.axes.map(axis => turned(turned(axis, right, -tilt), this.down, across)) };
  }

  // By shares of the distance to the target.
  pan(view, right, down) {
    const position = step(step(view.position, view.axes[0], right * view.distance), view.axes[1], down * view.distance);
    return { ...view, position };
  }

  // Close up, the target moves on ahead.
  zoom(view, factor) {
    const wanted = Math.min(view.distance * factor, FARTHEST);
    return { ...view, position: step(view.position, view.axes[2], view.distance - wanted), distance: Math.max(wanted, NEAREST) };
  }

  nearest(view, cameras) {
    const gaps = cameras.map(camera => gapBetween(view, camera));
    return gaps.indexOf(Math.min(...gaps));
  }

  // Far enough back to see most of the cameras. `fit` gives a view the window's lens.
  overview(view, fit) {
    const seen = candidate => this.cameras.filter(camera => frames(fit(candidate), camera.position)).length;
    let back = view;
    while (seen(back) < 0.8 * this.cameras.length && back.distance < OVERVIEW * view.distance) back = this.zoom(back, 1.05);
    return back === view ? view : this.zoom(back, 1.12);
  }
}
