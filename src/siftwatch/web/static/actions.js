// Changing the workspace. The page moves on only once the server has the change on disk.

import { askDetails } from "./family.js";
import { complain, post, say, token } from "./server.js";
import { refresh, subject } from "./view.js";

const note = document.getElementById("note");
const main = document.querySelector("main");

// By token, because the same port may later serve another workspace with the same action numbers.
const steps = () => JSON.parse(sessionStorage.getItem(`steps ${token}`) ?? "[]");
const keep = (list) => sessionStorage.setItem(`steps ${token}`, JSON.stringify(list.slice(-200)));
const forget = (url) => keep(steps().filter((step) => step.url !== url));
const undoing = (action) => `/api/actions/${action}/undo`;

/** One change at a time: a key pressed meanwhile would answer something not yet seen. */
async function change(work, failed = (error) => complain(`Not saved. ${error.message}`)) {
  if (main.ariaBusy) return;
  main.ariaBusy = "true";
  try {
    await work();
    await refresh().catch((error) => complain(`Saved. ${error.message}`));
  } catch (error) {
    failed(error);
  } finally {
    main.ariaBusy = null;
  }
}

function done(what, { action, rule }) {
  const url = action ? undoing(action) : rule && `/api/suppressions/${rule.id}/remove`;
  if (url) keep([...steps(), { url, what }]);
  say(what);
}

export function answer(button) {
  const about = { ...(button.closest("[data-answer]") ?? subject())?.dataset };
  const { verdict, family } = button.dataset;
  if (!about.answer || main.ariaBusy) return;
  const send = (details) =>
    change(async () => {
      const body = { ...JSON.parse(about.body ?? "{}"), verdict, ...details };
      const reply = await post(about.answer, { ...body, note: note.value || null });
      note.value = "";
      const name = "flows" in reply ? `${reply.flows.toLocaleString("en")} of the matches` : about.name;
      const kept = reply.kept ? ` (${reply.kept.toLocaleString("en")} kept their answer)` : "";
      const label = details.family ?? verdict;
      done(verdict === "skip" ? `Skipped ${name}` : `Answered ${label}: ${name}${kept}`, reply);
    });
  if ("many" in about || (verdict === "attack" && !family)) askDetails(verdict, about, send);
  else send({ family });
}

export function undoLast() {
  const step = steps().at(-1);
  if (step) undo(step.url, `Undid “${step.what}”`);
  else say("Nothing to undo in this tab. History has every earlier answer.");
}

export function undoAction(button) {
  undo(undoing(button.dataset.undoes), "Taken back");
}

function undo(url, message) {
  change(
    async () => {
      await post(url);
      forget(url);
      say(message);
    },
    (error) => {
      if (error.refused) forget(url); // or it would stand in the way of earlier steps for good
      complain(`Not undone. ${error.message}`);
    },
  );
}

/** A form that names its API call in `data-post`. Fields left empty are left out. */
export function submit(form) {
  const fault = form.querySelector(".fault");
  const body = Object.fromEntries([...new FormData(form)].filter(([, value]) => value));
  change(
    async () => {
      const reply = await post(form.dataset.post, body);
      form.closest("dialog")?.close();
      done(form.dataset.done, reply);
      if (form.dataset.next) location.assign(form.dataset.next);
    },
    fault ? (error) => (fault.textContent = error.message) : undefined,
  );
}
