// The dialog that names an attack's family, with completion, and confirms answers to many flows.

const byId = (id) => document.getElementById(id);
const [dialog, input, list] = ["answer", "family", "choices"].map(byId);
const chosen = () => list.querySelector("[aria-selected=true]");
let onAgreed;
let completion;

/** Calls `agreed` with the answer's further fields, unless the analyst cancels. */
export function askDetails(verdict, about, agreed) {
  const attack = verdict === "attack";
  const many = "many" in about;
  byId("answer-title").textContent = attack ? "What kind of attack?" : "Answer benign?";
  byId("answer-about").textContent = about.name;
  byId("family-field").hidden = !attack;
  byId("replace-field").hidden = !many;
  byId("replace").checked = false;
  input.value = about.suggests ?? "";
  onAgreed = () =>
    agreed({
      ...(attack && { family: chosen().dataset.family || null }),
      ...(many && { replace: byId("replace").checked }),
    });
  offer();
  dialog.showModal();
  input.select();
}

function offer() {
  const typed = input.value.trim();
  const lower = typed.toLowerCase();
  const names = [...byId("family-names").options].map((option) => option.value);
  const fitting = names.filter((name) => name.toLowerCase().includes(lower));
  const exact = fitting.find((name) => name.toLowerCase() === lower);
  completion = typed && !exact && fitting[0];
  const options = fitting.map((name) => option(name, name));
  if (!typed) options.unshift(option("", "An attack, with no family named"));
  else if (!exact) options.unshift(option(typed, `New family: ${typed}`));
  options.forEach((item, place) => (item.id = `choice-${place}`));
  list.replaceChildren(...options);
  // Enter takes what was typed: a new "scan" must not silently become "scanner traffic".
  choose(options.find((item) => item.dataset.family === (exact ?? typed)));
}

function option(family, text) {
  const item = document.createElement("li");
  item.role = "option";
  item.dataset.family = family;
  item.textContent = text;
  return item;
}

function choose(item) {
  if (!item) return;
  chosen()?.removeAttribute("aria-selected");
  item.setAttribute("aria-selected", "true");
  item.scrollIntoView({ block: "nearest" });
  input.setAttribute("aria-activedescendant", item.id);
}

input.addEventListener("input", offer);
input.addEventListener("keydown", (event) => {
  if (event.key === "Tab" && !event.shiftKey && completion) {
    event.preventDefault();
    input.value = completion;
    return offer();
  }
  const way = { ArrowDown: "nextElementSibling", ArrowUp: "previousElementSibling" }[event.key];
  if (!way) return;
  event.preventDefault();
  choose(chosen()[way]);
});
list.addEventListener("click", (event) => {
  if (event.target === list) return;
  choose(event.target);
  input.form.requestSubmit();
});
input.form.addEventListener("submit", () => onAgreed());
