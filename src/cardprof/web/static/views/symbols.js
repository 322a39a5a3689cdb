// Why samples have no name, and a way to give them one.
import { ask as askAlways, isReport } from "../ask.js";
import { h } from "../dom.js";
import { counted, percent, printable, sentence } from "../format.js";
import { grid } from "../grid.js";
import { explained, later, notes, panel, prose } from "../parts.js";

const KINDS = ["runtime", "firmware", "dynamic", "source"];
let lastChanges; // It outlives the new rendering that follows a re-resolve.

function form(about, resolved) {
  const kind = h("select", { "aria-label": "Kind" },
    h("option", { value: "" }, "any kind"), KINDS.map((name) => h("option", { value: `${name}=` }, name)));
  const folder = h("input", { id: "directory", "aria-label": "Search directory", spellcheck: "false",
    placeholder: "A folder on the machine that runs cardprof view" });
  const button = h("button.primary", "Re-resolve");
  const outcome = h(".outcome", { role: "status" }, lastChanges);
  lastChanges = undefined;

  async function resolve(question) {
    const table = await askAlways("resolve", question);
    lastChanges = [table.rows.length > 0 && grid(table), notes(table.notes)];
    await resolved();
  }

  function start(question) {
    button.disabled = true;
    outcome.replaceChildren();
    later(resolve(question).catch((error) => h(".warning", explained(error)))
      .finally(() => (button.disabled = false)), outcome);
  }

  function onsubmit(event) {
    event.preventDefault();
    start({ search_dir: folder.value.trim() ? [kind.value + folder.value.trim()] : [] });
  }

  const known = about.search_dirs.map((path) => h("span.chip", { title: path }, h("span", printable(path)),
    h("button", { "aria-label": `Stop searching ${path}`, onclick: () => start({ remove_search_dir: [path] }) }, "×")));
  return panel("Search directories", null,
    h("form.resolve", { onsubmit }, folder, kind, button),
    known.length > 0 && h("p.known", "Searched:", known), outcome);
}

const unnamed = (noun) => (row) => {
  const tried = row.tried.map(({ path, verdict }) =>
    h("", h("code", printable(path)), h("span.faint", ` ${printable(verdict)}`)));
  return h("li", h("strong.badge", percent(row.share)),
    h("", h("h3", printable(row.module), h("span.faint", ` ${counted(row.samples, noun)}`)),
      h("dl",
        h("dt", "Reason"), h("dd", prose(sentence(row.reason))),
        tried.length > 0 && [h("dt", "Tried"), h("dd", tried)],
        h("dt", "Fix"), h("dd", prose(row.fix)))));
};

export async function symbols({ about, ask, resolved }) {
  const table = await ask("why");
  const plural = table.columns.find(({ key }) => key === "samples").title;
  const noun = plural.toLowerCase().slice(0, -1);
  return h(".page", { "data-scrolls": "page", tabindex: -1 },
    !isReport && form(about, resolved),
    panel(`${plural} without a name`, null,
      table.rows.length > 0 && h("ol.findings", table.rows.map(unnamed(noun))), notes(table.notes)));
}
