// Each scrubber's slider runs over all the frames, and shows the nearest of those that the page holds.
for (const scrubber of document.querySelectorAll(".scrubber")) {
  const slider = scrubber.querySelector("input"), stops = [...scrubber.querySelectorAll(".stop")];
  let last = 0;
  const show = () => {
    const gaps = stops.map(stop => Math.abs(stop.dataset.frame - slider.value));
    const shown = stops[gaps.indexOf(Math.min(...gaps))];
    for (const stop of stops) stop.hidden = stop !== shown;
    slider.ariaValueText = shown.textContent.trim();
    scrubber.style.setProperty("--at", `${100 * shown.dataset.frame / slider.max}%`);
    last = stops.indexOf(shown);
  };
  slider.oninput = show;
  slider.onkeydown = event => {
    const next = stops[last + { ArrowLeft: -1, ArrowRight: 1 }[event.key]];
    if (!next) return;
    event.preventDefault();
    slider.value = next.dataset.frame;
    show();
  };
  show();
}
