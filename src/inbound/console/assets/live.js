// Keeps a page current, and sends its forms without leaving it.
import { PATIENCE_MS, post } from "./post.js";
import { rows, update } from "./update.js";

const PAUSE_MS = 2000;
/** So many rows are asked about by id, which keeps the address short. */
const MAX_KEPT = 400;

const live = document.querySelector("main")?.dataset.live;
let latest = 0;

async function refresh() {
  if (!live) return;
  const [address, number] = [new URL(live, location.href), ++latest];
  address.searchParams.set("poll", "1");
  if (document.getElementById("held")) address.searchParams.set("keep", rows().slice(-MAX_KEPT).map((row) => row.id).join());
  const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS / 3) }).catch(() => null);
  if (response?.status === 401) return location.replace(location.pathname + location.search);
  const html = response?.ok ? await response.text().catch(() => null) : null;
  if (number !== latest) return;
  if (html) update(new DOMParser().parseFromString(html, "text/html"));
  document.getElementById("stale")?.toggleAttribute("hidden", Boolean(html));
  countSelected();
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

/** How often the person has touched the page, and where last. Scrolling counts as touching nothing. */
let touches = 0;
/** @type {Node | null} */
let lastTouched = null;
for (const kind of ["pointerdown", "keydown", "wheel", "touchmove"]) {
  document.addEventListener(kind, ({ target }) => {
    touches++;
    lastTouched = target instanceof Node && kind.endsWith("down") ? target : null;
  }, { passive: true });
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!(form instanceof HTMLFormElement) || form.method !== "post") return;
  const [output, row] = [form.closest("[data-answers]")?.querySelector("output"), rows().find((it) => it.contains(form))];
  if (!output) return;
  event.preventDefault();
  // A form that is on its way ignores a second tap.
  if (form.ariaBusy) return;
  [form.ariaBusy, output.value] = ["true", ""];
  const touchesBefore = touches;
  const { text } = await post(form.action, new FormData(form, event.submitter));
  if (!text) form.reset();
  await refresh();
  [form.ariaBusy, output.value] = [null, text];
  // Someone who has moved on meanwhile keeps their place and their focus.
  if (touches !== touchesBefore && !row?.contains(lastTouched)) return;
  row?.style.removeProperty("height");
  if (text) output.scrollIntoView({ block: "nearest" });
  else if (row) openNext(row);
});

// Of a month and a pair of dates, the last one typed counts.
document.addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement) || !target.form?.querySelector("[name=month]")) return;
  for (const other of target.form.querySelectorAll("input")) {
    if ((other.name === "month") !== (target.name === "month")) other.value = "";
  }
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
