// One quad for each Gaussian. The projection follows covis.splatting.raster.
uniform highp sampler2D centres;
uniform mediump sampler2DArray layers;
uniform highp isampler2D order;  // An instance draws one row of it. The last row ends in -1.
uniform vec4 low[LAYERS], span[LAYERS];
uniform mat3 axes;  // Columns: the camera's right, down and forward.
uniform vec3 position;
uniform vec2 size, focal, centre;
uniform float near;
uniform mat3 boxAxes;
uniform vec3 boxCorners[2];
uniform bool paintsSupport, hidesGuesses;
uniform vec3 palette[4];  // By support, of which 0 is a guess.
out vec3 colour;
out float opacity;
out vec2 offset;  // In standard deviations.

ivec2 texel;

vec4 layer(int number) {
  return low[number] + span[number] * texelFetch(layers, ivec3(texel, number), 0);
}

vec3 shade(vec3 direction) {
  float x = direction.x, y = direction.y, z = direction.z;
  float xx = x * x, yy = y * y, zz = z * z, ring = 4. * zz - xx - yy;
  float basis[16] = float[](
    1., -.4886025 * y, .4886025 * z, -.4886025 * x,
    1.0925484 * x * y, -1.0925484 * y * z, .3153916 * (2. * zz - xx - yy), -1.0925484 * x * z, .5462742 * (xx - yy),
    -.5900436 * y * (3. * xx - yy), 2.8906114 * x * y * z, -.4570458 * y * ring,
    .3731763 * z * (2. * zz - 3. * (xx + yy)), -.4570458 * x * ring, 1.4453057 * z * (xx - yy),
    -.5900436 * x * (xx - 3. * yy));
  vec3 sum = vec3(0);
  for (int band = 0; band < LAYERS - 2; band++) sum += basis[band] * layer(band + 2).rgb;
  return max(sum, 0.);
}

vec3 unturn(vec4 q, vec3 v) {
  return v + 2. * cross(q.yzw, cross(q.yzw, v) - q.x * v);
}

void main() {
  gl_Position = vec4(0, 0, 2, 1);  // Out of sight.
  int width = textureSize(centres, 0).x, index = texelFetch(order, ivec2(gl_VertexID >> 2, gl_InstanceID), 0).x;
  if (index < 0) return;
  texel = ivec2(index % width, index / width);
  vec3 point = texelFetch(centres, texel, 0).xyz, ray = point - position, local = ray * axes, boxed = point * boxAxes;
  int support = int(round(layer(2).w));
  bool isCropped = any(lessThan(boxed, boxCorners[0])) || any(greaterThan(boxed, boxCorners[1]));
  if (local.z < near || isCropped || (hidesGuesses && support == 0)) return;

  vec4 shape = layer(0), turn = normalize(layer(1));
  vec2 slope = clamp(local.xy / local.z, (-.15 * size - centre) / focal, (1.15 * size - centre) / focal);
  vec3 wide = exp(shape.xyz) * unturn(turn, axes[0] - slope.x * axes[2]) * focal.x / local.z;
  vec3 tall = exp(shape.xyz) * unturn(turn, axes[1] - slope.y * axes[2]) * focal.y / local.z;

  float xx = dot(wide, wide) + .3, yy = dot(tall, tall) + .3, xy = dot(wide, tall);
  vec3 normal = cross(wide, tall);
  float major = (xx + yy) / 2. + length(vec2((xx - yy) / 2., xy));
  float minor = (dot(normal, normal) + .3 * (xx + yy - .3)) / major;
  vec2 along = normalize(xx > yy ? vec2(major - yy + 1e-6, xy) : vec2(xy, major - xx + 1e-6));

  colour = shade(normalize(ray));
  if (paintsSupport) colour = mix(vec3(min(dot(colour, vec3(.3, .59, .11)), 1.)), palette[support], .8);
  opacity = shape.w;
  offset = (2. * vec2(gl_VertexID & 1, gl_VertexID >> 1 & 1) - 1.) * sqrt(2. * log(max(255. * opacity, 1.)));
  vec2 pixel = focal * local.xy / local.z + centre;
  pixel += offset.x * sqrt(major) * along + offset.y * sqrt(minor) * vec2(-along.y, along.x);
  gl_Position = vec4((2. * pixel / size - 1.) * vec2(1, -1), 0, 1);
}
