// Requests to the server, and telling the analyst how they went.

export const token = document.documentElement.dataset.token;

// The id is kept only between pages, so a duplicated tab finds none and gets its own questions.
const tab = sessionStorage.getItem("tab") ?? Math.random().toString(36).slice(2);
const headers = {
  Authorization: `Bearer ${token}`,
  "Content-Type": "application/json",
  "Siftwatch-Tab": tab,
};
addEventListener("pageshow", () => sessionStorage.removeItem("tab"));
addEventListener("pagehide", () => {
  sessionStorage.setItem("tab", tab);
  if (location.pathname !== "/") return;
  fetch("/leave", { method: "POST", headers, keepalive: true }).catch(() => {});
});

async function request(url, options) {
  let reply;
  try {
    reply = await fetch(url, { headers, ...options });
  } catch {
    throw new Error("The server is not answering. Start `siftwatch review` again.");
  }
  if (reply.status === 401) {
    throw new Error("The server has restarted. Open the new address that it printed.");
  }
  if (!reply.ok && reply.headers.get("Content-Type")?.includes("json")) {
    throw Object.assign(new Error((await reply.json()).error), { refused: true });
  }
  return reply;
}

export async function post(url, body = {}) {
  const who = document.getElementById("who").value.trim() || null;
  return (await request(url, { method: "POST", body: JSON.stringify({ ...body, who }) })).json();
}

/** A part of a page, as the server's templates wrote it. */
export async function part(url) {
  const holder = document.createElement("template");
  holder.innerHTML = await (await request(url)).text();
  return holder;
}

export function say(text) {
  document.getElementById("said").textContent = text;
  complain("");
}

export function complain(text) {
  document.getElementById("trouble").textContent = text;
}
