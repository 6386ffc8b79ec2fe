// The crop box. Its sliders pick among stops that are in the file's own units.
const cropSliders = [...document.querySelectorAll("#cropping input")];

// Low and then high, each along the box's three axes.
function cropCorners({ stops }) {
  return [0, 1].map(end => stops.map((values, axis) => values[cropSliders[2 * axis + end].value]));
}

function cropBox({ crop, origin, zoom }) {
  const corners = cropCorners(crop).map(corner => corner.map((value, i) => zoom * (value - dot(crop.axes[i], origin))));
  return { axes: crop.axes, corners };
}

function cropOption({ crop }) {
  return ["--crop", ...cropCorners(crop).flat().map(value => value.toFixed(crop.digits)), ...crop.turn].join(" ");
}

function listenToCrop(changed) {
  cropSliders.forEach((slider, i) => slider.oninput = () => {
    const other = cropSliders[i ^ 1].valueAsNumber;
    slider.value = i % 2 ? Math.max(slider.value, other + 1) : Math.min(slider.value, other - 1);
    changed();
  });
  element("uncrop").onclick = () => {
    cropSliders.forEach(slider => slider.value = slider.defaultValue);
    changed();
  };
  element("copy").onclick = () => {
    getSelection().selectAllChildren(element("crop-option"));
    navigator.clipboard?.writeText(element("crop-option").textContent).catch(() => {});  // It is selected, at least.
  };
}
