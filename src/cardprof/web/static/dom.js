// Builds elements. Every string becomes a text node, so nothing from a result can be markup.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === undefined || value === null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name !== "style") element.setAttribute(name, value === true ? "" : value);
    else for (const [key, setting] of Object.entries(value)) element.style.setProperty(key, setting);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

function made(create, tag, rest) {
  const [name, ...classes] = tag.split(".");
  const element = create(name || "div");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  filled(element, attributes, rest);
  if (classes.length) element.classList.add(...classes);
  return element;
}

/** Makes an element, as in h("td.number", {title: "..."}, children...). Attributes are optional. */
export const h = (tag, ...rest) => made((name) => document.createElement(name), tag, rest);

export const svg = (tag, ...rest) =>
  made((name) => document.createElementNS("http://www.w3.org/2000/svg", name), tag, rest);

/** Replaces an element's children, and returns the element. */
export function fill(element, ...children) {
  element.replaceChildren();
  return filled(element, {}, children);
}

/** Sizes a canvas, and returns a context that draws in CSS pixels at the screen's resolution. */
export function surface(canvas, width, height) {
  const ratio = devicePixelRatio;
  Object.assign(canvas, { width: Math.round(width * ratio), height: Math.round(height * ratio) });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const context = canvas.getContext("2d");
  context.scale(ratio, ratio);
  context.font = `11px ${getComputedStyle(document.body).fontFamily}`;
  context.textRendering = "optimizeSpeed"; // Without ligatures.
  context.textBaseline = "middle";
  return context;
}

/** Draws as much of a text as fits. */
export function label(context, text, x, y, width) {
  if (width < 22) return;
  text = text.slice(0, width / 3);
  const needed = context.measureText(text).width;
  const fitting = Math.floor((text.length * width) / needed) - 2;
  context.fillText(needed <= width ? text : `${text.slice(0, fitting)}…`, x, y, width);
}
