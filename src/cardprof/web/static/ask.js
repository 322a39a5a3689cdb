// Gets tables from the server, or in a report, from the answers that its file holds.
import { learnNames } from "./names.js";
import { selection } from "./state.js";

const kept = JSON.parse(document.getElementById("kept")?.textContent ?? "null");
export const isReport = kept !== null;

// The page has menus and views where the command line has flags and commands.
const PAGE_WORDS = [
  [/ --event chooses .*/, ""],
  [/^--(group-by user_line|frame '\*).*/, ""],
  [/; --min-share.*/, "."],
  [/an edge of --time/, "an edge of the selected time"],
  [/`cardprof why [^`]*`/, "The view Symbols"],
  [/`cardprof kernels [^`]* --instances`/, "the list of launches"],
  [/--absolute compares the amounts/, "Amounts shows it"],
  [/; `cardprof report --(callers` with its name|top-down` shows the frames).*/, ""],
];
export const inPageWords = (text) =>
  PAGE_WORDS.reduce((changed, [flags, words]) => changed.replace(flags, words), text);

/** An expected failure, whose text is for the user. */
export class Problem extends Error {}

function order(a, b) {
  if (a === null || a === undefined) return b === null || b === undefined ? 0 : -1;
  if (b === null || b === undefined) return 1;
  return typeof a === "number" ? a - b : String(a).localeCompare(String(b));
}

function keptEntry(name, question) {
  const same = ([key, value]) => JSON.stringify(question[key] ?? "") === JSON.stringify(value);
  return kept.find((entry) => entry.name === name && Object.entries(entry.question).every(same));
}

/** Returns whether a question can be asked at all. A report holds only some answers. */
export function canAsk(name, question = {}) {
  const found = isReport && keptEntry(name, question);
  return !isReport || Boolean(found && !found.answer.problem);
}

function fromReport(name, question) {
  const found = keptEntry(name, question);
  if (!found) return { problem: "this report does not hold that; `cardprof view` shows it all" };
  if (!found.answer.rows) return found.answer;
  const { order_by: sort, ascending, top, first = 0 } = question;
  const text = question.find?.toLowerCase();
  const has = (value) => typeof value === "string" && value.toLowerCase().includes(text);
  const rows = found.answer.rows.filter((row) => !text || Object.values(row).some(has));
  if (sort) rows.sort((a, b) => order(a[sort], b[sort]) * (ascending ? 1 : -1));
  const notes = [...found.answer.notes];
  const left = found.answer.row_count - found.answer.rows.length;
  if (left) notes.push(`This report leaves out ${left.toLocaleString("en")} more rows.`);
  return { ...found.answer, rows: rows.slice(first).slice(0, top || undefined), row_count: rows.length, notes };
}

async function fromServer(name, question, signal) {
  const body = JSON.stringify({ ...selection(), ...question });
  let response;
  try {
    response = await fetch(`api/${name}`, { method: "POST", body, signal });
  } catch (error) {
    if (signal?.aborted) throw error;
    return { problem: "the viewer does not answer; is `cardprof view` still running?" };
  }
  if (response.status === 500) return { problem: "cardprof failed; its terminal says how" };
  return response.ok ? response.json() : { problem: (await response.text()).trim() };
}

/** Returns the table `name` for the current selection, or throws a Problem. */
export async function ask(name, question = {}, signal = undefined) {
  const answer = isReport ? fromReport(name, question) : await fromServer(name, question, signal);
  signal?.throwIfAborted();
  if (answer.problem) throw new Problem(answer.problem);
  learnNames(answer);
  if (!answer.rows) return answer;
  // The page's frame shows the notes about the recording, above every view.
  const own = answer.notes.filter((note) => name.startsWith("diff") || !answer.recording_notes.includes(note));
  return { ...answer, notes: own.map(inPageWords).filter(Boolean) };
}
