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

  async function resolve() {
    const directory = folder.value.trim() && kind.value + folder.value.trim();
    const table = await askAlways("resolve", { search_dir: directory ? [directory] : [] });
    lastChanges = [table.rows.length > 0 && grid(table), notes(table.notes)];
    await resolved();
  }

  function onsubmit(event) {
    event.preventDefault();
    button.disabled = true;
    outcome.replaceChildren();
    later(resolve().catch((error) => h(".warning", explained(error)))
      .finally(() => (button.disabled = false)), outcome);
  }

  const known = about.search_dirs.map((path) => h("code", printable(path)));
  return panel("Add a search directory", null,
    h("form.resolve", { onsubmit }, folder, kind, button),
    known.length > 0 && h("p.known", "Already searched: ", known), outcome);
}

function unnamed(row) {
  const tried = row.tried.map(({ path, verdict }) =>
    h("", h("code", printable(path)), h("span.faint", ` ${printable(verdict)}`)));
  return h("li", h("strong.badge", percent(row.share)),
    h("", h("h3", printable(row.module), h("span.faint", ` ${counted(row.samples, "sample")}`)),
      h("dl",
        h("dt", "Reason"), h("dd", prose(sentence(row.reason))),
        tried.length > 0 && [h("dt", "Tried"), h("dd", tried)],
        h("dt", "Fix"), h("dd", prose(row.fix)))));
}

export async function symbols({ about, ask, resolved }) {
  const table = await ask("why");
  return h(".page", { "data-scrolls": "page" },
    !isReport && form(about, resolved),
    panel("Samples without a name", null,
      table.rows.length > 0 && h("ol.findings", table.rows.map(unnamed)), notes(table.notes)));
}
