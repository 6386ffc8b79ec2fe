// A worker that puts the Gaussians in front of a view in order, from far to near.
// It is a counting sort on the floats' own bits, which are spaced like log depth: far outliers cost no precision.
const BINS = 1 << 20, ONE = 0x3f800000, starts = new Uint32Array(BINS);
let centres, depths, keys;

onmessage = ({ data }) => {
  if (data.centres) {
    centres = data.centres;
    depths = new Float32Array(centres.length / 3);
    keys = new Int32Array(depths.buffer);
  }
  const { forward: [x, y, z], start, near, width } = data;
  starts.fill(0);
  for (let i = 0; i < keys.length; i++) {
    depths[i] = (x * centres[3 * i] + y * centres[3 * i + 1] + z * centres[3 * i + 2] - start) / near;
    keys[i] = depths[i] > 1 ? Math.min((keys[i] - ONE) >> 8, BINS - 1) : -1;
    if (keys[i] >= 0) starts[keys[i]]++;
  }
  let total = 0;
  for (let bin = BINS - 1; bin >= 0; bin--) starts[bin] = total += starts[bin];
  const order = new Int32Array(Math.ceil(total / width) * width).fill(-1, total);  // Whole rows of a texture.
  for (let i = 0; i < keys.length; i++) if (keys[i] >= 0) order[--starts[keys[i]]] = i;
  postMessage(order, [order.buffer]);
};
