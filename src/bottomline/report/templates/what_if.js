for (const control of document.querySelectorAll(".what-if .control")) {
  const slider = control.querySelector("input");
  const results = control.querySelectorAll(".result");
  const show = () => {
    results.forEach((result, place) => (result.hidden = place !== slider.valueAsNumber));
    slider.setAttribute("aria-valuetext", results[slider.valueAsNumber].dataset.value);
  };
  slider.addEventListener("input", show);
  show();
  control.hidden = false;
}
