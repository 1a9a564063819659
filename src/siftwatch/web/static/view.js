// Keeping the page up to date, and knowing which question or row the keys apply to.

import { complain, part } from "./server.js";

const main = document.querySelector("main");
const REACTION_TIME = 500;
let latest = 0;
let shown;
let timer;

export const rows = () => [...main.querySelectorAll("[data-row]")];
export const selected = () => main.querySelector("[data-row][aria-current]");
export const subject = () => selected() ?? main.querySelector("[data-subject]");

export function select(row, focus = true) {
  selected()?.removeAttribute("aria-current");
  row?.setAttribute("aria-current", "true");
  if (row && row.id !== history.state) history.replaceState(row.id, ""); // for coming back
  if (row && focus) {
    row.focus({ preventScroll: true });
    row.scrollIntoView({ block: "nearest" });
  }
  fitDock();
}

export function move(step) {
  const row = rows()[rows().indexOf(selected()) + step];
  if (row) select(row);
}

/** Fetch the view again. If nothing is new, the focus and the reading place are left alone. */
export async function refresh() {
  clearTimeout(timer);
  const turn = ++latest;
  const fresh = await part(location.href);
  if (turn !== latest) return;
  if (fresh.innerHTML !== shown) {
    shown = fresh.innerHTML;
    show(fresh.content);
  }
  follow();
}

export function start() {
  select(rows().find((row) => row.id === history.state) ?? rows()[0]);
  if (!selected()) main.focus();
  follow();
}

/** The selection stays on its row, or where that row was. */
function show(content) {
  const before = subject()?.id;
  const place = Math.max(rows().indexOf(selected()), 0);
  main.replaceChildren(content);
  const adrift = [document.body, main].includes(document.activeElement);
  select(rows().find((row) => row.id === before) ?? rows()[place] ?? rows().at(-1), adrift);
  if (selected() || subject()?.id === before) return;
  main.scrollTo(0, 0);
  // So that a screen reader reads the new question.
  if (!document.activeElement.matches("input")) main.querySelector("h1")?.focus();
}

/** Start what must not hold up the view: its slow sections and the counts. */
function follow() {
  for (const section of main.querySelectorAll("[data-load]")) {
    part(section.dataset.load).then((fresh) => section.replaceChildren(fresh.content), report);
  }
  recount();
  // A view that is waiting for the server says how soon to ask again.
  const pending = main.querySelector("[data-pending]");
  if (pending) timer = setTimeout(poll, pending.dataset.pending);
}

async function poll() {
  const before = subject()?.id;
  await refresh().catch(report);
  if (!before || before === subject()?.id || main.ariaBusy) return;
  // The selected row went by itself. A key that was meant for it must not hit its neighbour.
  main.ariaBusy = "true";
  setTimeout(() => (main.ariaBusy = null), REACTION_TIME);
}

let counting = false;
let countAgain = false;

// One at a time: a browser has few connections, and answers must always find one free.
async function recount() {
  countAgain = true;
  if (counting) return;
  counting = true;
  while (countAgain) {
    countAgain = false;
    const tally = await part("/tally").catch(report);
    for (const fresh of tally?.content.querySelectorAll("div[id]") ?? []) {
      const old = document.getElementById(fresh.id);
      if (old.innerHTML !== fresh.innerHTML) old.replaceChildren(...fresh.childNodes);
    }
  }
  counting = false;
}

function fitDock() {
  const about = subject()?.dataset ?? {};
  const verdicts = document.getElementById("verdicts");
  verdicts.hidden = !about.answer;
  verdicts.querySelector(".benign span").textContent = about.benign ?? "Benign";
  verdicts.querySelector(".attack span").textContent = about.attack ?? "Attack…";
  document.getElementById("skip").hidden = !("skips" in about);
}

function report(error) {
  complain(error.message);
}
