// Runs inside the viewer's page. Returns the lowest contrast of any text, as WCAG defines it, and that text.
() => {
  const pixel = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const outermostFirst = (element) => (element ? [...outermostFirst(element.parentElement), element] : []);

  function luminanceAfter(colour) {
    pixel.fillStyle = colour;
    pixel.fillRect(0, 0, 1, 1);
    const [red, green, blue] = [...pixel.getImageData(0, 0, 1, 1).data].map((level) =>
      (level <= 10 ? level / 255 / 12.92 : ((level / 255 + 0.055) / 1.055) ** 2.4));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
  }

  function contrast(element) {
    const styles = outermostFirst(element).map((each) => getComputedStyle(each));
    pixel.globalAlpha = 1;
    const back = styles.map((style) => luminanceAfter(style.backgroundColor)).at(-1);
    pixel.globalAlpha = styles.reduce((alpha, style) => alpha * style.opacity, 1);
    const front = luminanceAfter(styles.at(-1)[element instanceof SVGElement ? "fill" : "color"]);
    return Math.max(front / back, back / front);
  }

  const hasText = (element) => [...element.childNodes].some((node) => node.data?.trim());
  return [...document.body.querySelectorAll("*")]
    .filter((element) => hasText(element) && element.checkVisibility({ opacityProperty: true, visibilityProperty: true }))
    .map((element) => [contrast(element), element.textContent])
    .reduce((lowest, each) => (each[0] < lowest[0] ? each : lowest));
};
