// What each kind of control does. Templates mark controls with data attributes.

import { answer, submit, undoAction, undoLast } from "./actions.js";
import "./keys.js";
import { say } from "./server.js";
import { select, start } from "./view.js";

const CONTROLS = {
  "[data-verdict]": answer,
  "#undo": undoLast,
  "[data-undoes]": undoAction,
  "[data-opens]": openDialog,
  "[data-closes]": (button) => button.closest("dialog").close(),
  "[data-copy]": copy,
  "[data-back]": () => history.back(),
  "#theme": switchTheme,
};

addEventListener("click", (event) => {
  for (const [selector, act] of Object.entries(CONTROLS)) {
    const control = event.target.closest(selector);
    if (control) return act(control);
  }
});

addEventListener("focusin", (event) => {
  const row = event.target.closest?.("[data-row]");
  if (row) select(row, false);
});

addEventListener("submit", (event) => {
  if (!event.target.dataset.post) return;
  event.preventDefault();
  submit(event.target);
});

addEventListener("toggle", reveal, true);

// A page brought back from the browser's memory would show answers as they were.
addEventListener("pageshow", (event) => event.persisted && location.reload());

const who = document.getElementById("who");
who.value = localStorage.getItem("who") || who.value;
who.addEventListener("change", () => localStorage.setItem("who", who.value.trim()));

function openDialog(button) {
  const dialog = document.getElementById(button.dataset.opens);
  const form = dialog.querySelector("form");
  form?.reset();
  dialog.querySelector(".fault")?.replaceChildren();
  for (const [name, value] of Object.entries(JSON.parse(button.dataset.values ?? "{}"))) {
    form.elements[name].value = value;
  }
  dialog.showModal();
}

async function copy(button) {
  const text = button.querySelector("code");
  try {
    await navigator.clipboard.writeText(text.textContent);
    say(`${button.dataset.copy} copied`);
  } catch {
    // Browsers give no clipboard to a page on plain HTTP from another machine.
    getSelection().selectAllChildren(text);
    say(`${button.dataset.copy} selected: press Ctrl+C`);
  }
}

function reveal({ target }) {
  if (target.matches("details[open]")) target.scrollIntoView({ block: "nearest" });
}

function switchTheme() {
  const root = document.documentElement;
  const dark = matchMedia("(prefers-color-scheme: dark)").matches;
  const now = root.dataset.theme || (dark ? "dark" : "light");
  root.dataset.theme = now === "dark" ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
}

start();
