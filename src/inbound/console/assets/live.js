// Keeps a page current, and sends its forms without leaving it.
import { rows, update } from "./update.js";

const PAUSE_MS = 2000;
const PATIENCE_MS = 30000;
/** So many rows are asked about by id, which keeps the address short. */
const MAX_KEPT = 400;
const OFFLINE = "The console cannot be reached. What you typed is kept. Check the row before you try again.";

const live = document.querySelector("main")?.dataset.live;
let latest = 0;

async function refresh() {
  if (!live) return;
  const [address, number] = [new URL(live, location.href), ++latest];
  address.searchParams.set("poll", "1");
  if (document.getElementById("held")) address.searchParams.set("keep", rows().slice(-MAX_KEPT).map((row) => row.id).join());
  const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS / 3) }).catch(() => null);
  if (response?.status === 401) return location.assign(live);
  const html = response?.ok ? await response.text().catch(() => null) : null;
  if (number !== latest) return;
  if (html) update(new DOMParser().parseFromString(html, "text/html"));
  document.getElementById("stale")?.toggleAttribute("hidden", Boolean(html));
  countSelected();
}

/**
 * Returns the console's message, which is empty if the form has simply worked.
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} button
 * @returns {Promise<string>}
 */
async function send(form, button) {
  const body = new URLSearchParams([...new FormData(form, button)].map(([name, value]) => [name, String(value)]));
  const response = await fetch(form.action, { method: "POST", body, redirect: "manual", signal: AbortSignal.timeout(PATIENCE_MS) });
  const text = await response.text();
  if (!response.headers.get("content-type")?.includes("html")) return text;
  return new DOMParser().parseFromString(text, "text/html").querySelector("h1")?.textContent ?? OFFLINE;
}

/** @param {HTMLElement} decided */
function openNext(decided) {
  const all = rows();
  const next = all.slice(all.indexOf(decided) + 1).find((row) => row.querySelector("form"));
  decided.querySelector("details")?.removeAttribute("open");
  next?.querySelector("details")?.setAttribute("open", "");
  for (const row of [decided, next]) row?.style.removeProperty("height");
  (next ?? decided).querySelector("summary")?.focus({ preventScroll: true });
  decided.scrollIntoView({ block: "start" });
}

/** @returns {HTMLInputElement[]} */
function boxes() {
  return [...document.querySelectorAll("input")].filter((input) => input.matches(".pick input"));
}

function countSelected() {
  const count = boxes().filter((box) => box.checked).length;
  document.querySelector("[data-selected]")?.replaceChildren(String(count));
  document.querySelector("#set .primary")?.toggleAttribute("disabled", count === 0);
  document.querySelector("[data-select]")?.replaceChildren(count > 0 ? "Select none" : "Select all");
}

/** A form that is on its way ignores a second tap. @type {WeakSet<HTMLFormElement>} */
const sending = new WeakSet();

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!(form instanceof HTMLFormElement) || form.method !== "post") return;
  const [output, row] = [form.closest("[data-answers]")?.querySelector("output"), rows().find((it) => it.contains(form))];
  if (!output) return;
  event.preventDefault();
  if (sending.has(form)) return;
  sending.add(form);
  output.value = "";
  const message = await send(form, event.submitter).catch(() => OFFLINE);
  if (!message) form.reset();
  await refresh();
  sending.delete(form);
  output.value = message;
  row?.style.removeProperty("height");
  if (message) output.scrollIntoView({ block: "nearest" });
  else if (row) openNext(row);
});

// The one button that approves always names the amount that it would pay.
document.addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement) || target.name !== "amount") return;
  target.form?.querySelector("[data-typed]")?.replaceChildren(target.value);
});

document.addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLElement)) return;
  if (target.closest("summary")) rows().find((row) => row.contains(target))?.style.removeProperty("height");
  if (target.dataset.select) {
    const limit = boxes().some((box) => box.checked) ? 0 : Number(target.dataset.select);
    boxes().forEach((box, index) => (box.checked = index < limit));
  }
  countSelected();
});

countSelected();
while (live) {
  await new Promise((resume) => setTimeout(resume, PAUSE_MS));
  await refresh();
}
