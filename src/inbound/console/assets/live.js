// Keeps a page current. What has not changed is left alone, so typing and focus are never lost.

const PAUSE_MS = 2000;
const PATIENCE_MS = 10000;

/** Remembers each element as it arrived, before anyone opened it or typed into it. @type {WeakMap<Element, string>} */
const keys = new WeakMap();

/**
 * @param {Element} element
 * @returns {string}
 */
function keyOf(element) {
  const key = keys.get(element) ?? element.getAttribute("data-key") ?? element.outerHTML;
  keys.set(element, key);
  return key;
}

/**
 * @param {Element} shown
 * @param {Element} fresh
 */
function reconcile(shown, fresh) {
  const wanted = [...fresh.children];
  const wantedKeys = new Set(wanted.map(keyOf));
  for (const child of [...shown.children]) {
    if (!wantedKeys.has(keyOf(child))) child.remove();
  }
  wanted.forEach((child, index) => {
    const current = shown.children[index];
    if (!current || keyOf(current) !== keyOf(child)) {
      shown.insertBefore(child, current ?? null);
      return;
    }
    const clock = current.querySelector("[data-clock]");
    if (clock) clock.textContent = child.querySelector("[data-clock]")?.textContent ?? "";
  });
  for (const extra of [...shown.children].slice(wanted.length)) extra.remove();
}

/** @param {string} address */
async function refresh(address) {
  const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.status === 401) return location.assign(address);
  if (!response.ok) throw new Error(`the console answered ${response.status}`);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  document.title = page.title;
  for (const shown of document.querySelectorAll("[data-region]")) {
    const fresh = page.getElementById(shown.id);
    if (fresh) reconcile(shown, fresh);
  }
}

const live = document.querySelector("main")?.dataset.live;
document.querySelectorAll("[data-region] > *").forEach(keyOf);
while (live) {
  await new Promise((resume) => setTimeout(resume, PAUSE_MS));
  const isCurrent = await refresh(live).then(() => true, () => false);
  document.getElementById("stale")?.toggleAttribute("hidden", isCurrent);
}

export {};
