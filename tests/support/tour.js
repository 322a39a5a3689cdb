// Runs inside the viewer's page: visits every view, and follows one link of every kind in each.
// The file is one expression, a function. It returns the faults, and the kinds that it followed.
async ({ isShort }) => {
  const [faults, followed] = [[], new Set()];
  const all = (selector, within = document) => [...within.querySelectorAll(selector)];
  const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
  const fault = (what) => faults.push(`${location.hash}: ${what}`);
  addEventListener("error", (event) => fault(event.error?.stack ?? event.message));
  addEventListener("unhandledrejection", (event) => fault(event.reason?.stack ?? event.reason));
  const DEAD_END = /does not hold|no \w+ matches|cardprof failed|not understood|no recorded code|has no such/i;
  const NOT_A_VALUE = /\bundefined\b|\bNaN\b|\[object |\bInfinity\b|(^|\s)(null|false)(\s|$)/m;

  async function settled() {
    do await pause(4);
    while (document.querySelector("[aria-busy]") || !document.querySelector("main[data-view]"));
  }

  function check() {
    const main = document.querySelector("main");
    for (const pane of [main, ...all(".panel, .pane, .callers, .later, .sheet, .empty, .picked:not([hidden])")]) {
      const body = [...pane.children].filter((child) => !child.matches("header, .toolbar, button"));
      const hasPicture = pane.querySelector("canvas, svg.plot, svg.diagram, form");
      if (!hasPicture && !body.some((child) => child.textContent.trim())) fault(`${pane.className} is empty, without a reason`);
    }
    for (const list of all(".code")) if (!list.textContent.trim()) fault(`the listing ${list.id} is blank`);
    for (const text of all(".empty, .notes").map((each) => each.textContent)) if (DEAD_END.test(text)) fault(text);
    for (const { textContent } of all(".figure, .legend, .facts, .gauge, .chosen, .status, td.number, .heat, .plot, h2, h3"))
      if (NOT_A_VALUE.test(textContent)) fault(textContent);
    if (main.textContent.includes("[object ")) fault("an element is shown as text");
    if (main.querySelector("[role=alert]")) fault(main.querySelector("[role=alert]").textContent);
  }

  async function visit(hash) {
    if (location.hash !== hash) {
      const changed = new Promise((resolve) => addEventListener("hashchange", resolve, { once: true }));
      location.replace(hash);
      await changed;
    }
    await settled();
  }

  function mouse(target, type, part = 0.5, y = 10) {
    const { left, top, width } = target.getBoundingClientRect();
    const where = { bubbles: true, cancelable: true, detail: 1, clientX: left + part * width, clientY: top + y };
    target.dispatchEvent(new (type.startsWith("pointer") ? PointerEvent : MouseEvent)(type, where));
  }

  /** Returns what can be done in this view, by a name that is the same for all of one kind. */
  function ways() {
    const found = new Map();
    const region = (element) => element.closest("[aria-label]:not(a)")?.ariaLabel ?? "";
    const now = new URLSearchParams(location.hash.slice(1));
    for (const link of all("main a[href]")) {
      const next = new URLSearchParams(link.getAttribute("href").slice(1));
      const keys = [...new Set(next.keys())].filter((key) => next.get(key) !== now.get(key));
      const own = link.closest(".switcher") ? link.textContent : "";
      found.set(`link in ${region(link)} ${own} by ${keys}`, () => mouse(link, "click"));
    }
    for (const table of all("main table.grid")) {
      const rows = all("tr[data-opens]", table);
      for (const [name, row] of rows.length ? [["first", rows[0]], ["last", rows.at(-1)]] : [])
        found.set(`${name} row in ${region(table)}`, () => mouse(row, "dblclick"));
      for (const button of all("button.only, th button", table).filter((_, at, every) => !at || at === every.length - 1))
        found.set(`${button.className || "sort"} in ${region(table)}`, () => button.click());
    }
    for (const canvas of all("main .lane:not(.ruler) canvas, #flame")) {
      const group = canvas.ariaLabel.split(/[:.]/)[0];
      if (!/queues: Queue|API|memory|Flame/.test(canvas.ariaLabel)) continue;
      for (const part of [0.3, 0.8, 0.93])
        found.set(`click on ${group} at ${part}`, () => mouse(canvas, "click", part, canvas.id ? 50 : 10));
      found.set(`double click on ${group}`, () => mouse(canvas, "dblclick", 0.8, canvas.id ? 50 : 10));
    }
    return found;
  }

  async function explore(hash, goesDeeper) {
    await visit(hash);
    check();
    const view = document.querySelector("main").dataset.view;
    for (const kind of isShort ? [...ways().keys()].slice(0, 3) : ways().keys()) {
      await visit(hash);
      ways().get(kind)?.();
      await pause(kind.includes("click") ? 20 : 0);
      await settled();
      check();
      followed.add(`${view}: ${kind}`);
      // Another table of this view, or a launch's pane, has links of its own.
      const isNew = location.hash !== hash && /[#&](table|as|of|pick)=/.test(location.hash);
      const mark = `${view} ${/[#&]((table|as|of|pick)=\w+)/.exec(location.hash)?.[1]}`;
      if (goesDeeper && isNew && document.querySelector("main").dataset.view === view && !followed.has(mark)) {
        followed.add(mark);
        await explore(location.hash, false);
      }
    }
  }

  await settled();
  const tabs = all(".tabs a").map((tab) => tab.id.slice("tab-".length));
  for (const tab of tabs) await explore(`#view=${tab}`, !isShort);
  const events = all("#event option").map(({ value }) => value).slice(1);
  for (const event of isShort ? [] : events)
    for (const tab of ["summary", "bottom-up", "top-down", "flame", "source"]) {
      await visit(`#view=${tab}&event=${encodeURIComponent(event)}`);
      check();
      if (tab === "bottom-up") await explore(location.hash, false);
    }
  await visit("#view=tables");
  for (const name of isShort ? [] : all("#table option").map(({ value }) => value)) {
    await visit(`#view=tables&table=${name}`);
    check();
  }
  return { faults: [...new Set(faults)], followed: [...followed] };
};
