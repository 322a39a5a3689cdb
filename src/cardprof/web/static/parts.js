// Small pieces that the views share.
import { Problem } from "./ask.js";
import { fill, h } from "./dom.js";
import { counted, printable, sentence } from "./format.js";
import { go, href, state } from "./state.js";

/** Returns a text's elements, in which whatever is between backquotes is code. */
export const prose = (text) =>
  printable(text).split(/`([^`]+)`/).map((part, at) => (at % 2 ? h("code", part) : part));

export const notes = (sentences) =>
  sentences.length > 0 && h("ul.notes", sentences.map((text) => h("li", prose(text))));

/** Says why there is nothing to show. */
export const empty = (...sentences) => h(".empty", sentences.map((text) => h("p", prose(text))));

/** Returns those of a table's notes that say how the selection did not apply to it. */
export const caveats = (table) =>
  notes(table.notes.filter((note) => /^The filter by |^No \w+ matches |even selection/.test(note)));

/** Notes about the whole recording, folded into one line until the user opens them. */
export const recordingNotes = (sentences, open) =>
  sentences.length > 0 && h("details.warning", { open },
    h("summary", h("b", `${counted(sentences.length, "note")} on the whole recording`),
      h("span", printable(sentences.join(" ")))),
    notes(sentences));

/** Says that a table is not whole, such as advice with a rule that crashed. */
export const failures = (table) =>
  table.failures.length > 0 && h(".warning.failures", { role: "alert" }, notes(table.failures.map(sentence)));

/** Returns an element that explains a Problem. Any other error is thrown again. */
export function explained(error) {
  if (error instanceof Problem) return empty(sentence(error.message));
  throw error;
}

/** A place that fills when its content arrives, so that a slow part holds up no other. */
export function later(promise, place = h(".later"), onFilled = undefined) {
  place.setAttribute("aria-busy", "true");
  promise
    .catch(explained)
    .then((content) => {
      fill(place, content);
      onFilled?.(place);
    })
    .catch((error) => error.name === "AbortError" || reportError(error))
    .finally(() => place.removeAttribute("aria-busy"));
  return place;
}

export const panel = (title, more, ...content) =>
  h("section.panel", { "aria-label": title }, h("header", h("h2", title), more), content);

export const link = (text, changes) => h("a", { href: href(changes) }, text);

export const swatch = (tint) => h("i.swatch", { style: { background: `var(${tint})` } });

/** A menu that sets one key of the address. `options` maps values to their titles. */
export function menu(title, key, options, chosen, changes = (value) => ({ [key]: value })) {
  const onchange = (event) => go(changes(event.target.value));
  const items = options.map(([value, text]) =>
    h("option", { value, selected: value === chosen }, printable(text)));
  return h("label.field", title, h("select", { id: key, onchange }, items));
}

export function toggle(title, key) {
  const onchange = (event) => go({ [key]: event.target.checked && "1" });
  const box = h("input", { id: key, type: "checkbox", checked: state().has(key), onchange });
  return h("label.field", box, title);
}

/** Links that choose one of a view's tables. `reset` has what they drop from the address. */
export function switcher(key, options, chosen, reset = {}) {
  const item = ([value, text]) =>
    h("a", { id: `${key}-${value}`, href: href({ ...reset, [key]: value }),
      "aria-current": value === chosen && "true" }, text);
  return h(".switcher", options.map(item));
}

export function finder(oninput = (text) => go({ find: text, from: null }, true)) {
  return h("input.find", {
    id: "find", type: "search", placeholder: "Find  /", "aria-label": "Find", autocomplete: "off",
    value: state().get("find"), oninput: (event) => oninput(event.target.value),
  });
}

export const RESET_ROWS = { sort: null, ascending: null, from: null };
export const legend = (items) => h(".legend", items.map(([text, tint]) => h("span", swatch(tint), text)));
export const toolbar = (...items) => h(".toolbar", items);
export const hint = (text) => h("span.hint", text);

const tip = h(".tooltip", { role: "tooltip", hidden: true });

/** Shows a tooltip at the pointer, with the first line as its heading. Without lines, hides it. */
export function tooltip(event, lines) {
  tip.hidden = !lines;
  if (!lines) return;
  const [first, ...rest] = lines.filter(Boolean);
  document.body.append(fill(tip, h("strong", printable(first)), rest.map((line) => h("", line))));
  const { clientX: x, clientY: y } = event;
  const [width, height] = [tip.offsetWidth, tip.offsetHeight];
  tip.style.left = `${Math.max(4, x + width + 20 > innerWidth ? x - width - 12 : x + 14)}px`;
  tip.style.top = `${Math.max(4, y + height + 20 > innerHeight ? y - height - 12 : y + 14)}px`;
}
