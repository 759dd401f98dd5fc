// Brings the page up to date with a fresh copy of itself. Nothing that was typed, focused or opened
// is lost, and no row moves on the screen.

/** These attributes are set by the person, or by this script. */
const OWN_ATTRIBUTES = ["open", "style", "aria-busy"];

/**
 * @param {Node} node
 * @returns {string}
 */
function kindOf(node) {
  if (!(node instanceof Element)) return node.nodeName;
  const isControl = ["FORM", "DETAILS", "DIV", "INPUT"].includes(node.nodeName);
  const names = isControl ? ["id", "class", "action", "name"] : ["id"];
  return [node.nodeName, ...names.map((name) => node.getAttribute(name))].join();
}

/**
 * @param {Node} shown
 * @param {Node} fresh
 */
function merge(shown, fresh) {
  if (!(shown instanceof Element && fresh instanceof Element)) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
    return;
  }
  if (shown.hasAttribute("data-own") || shown.isEqualNode(fresh)) return;
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (OWN_ATTRIBUTES.includes(name) || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
  const rest = [...shown.childNodes].filter((node) => node instanceof Element || node.nodeValue?.trim());
  const spaces = [...shown.childNodes].filter((node) => !rest.includes(node));
  /** @type {ChildNode | null} */
  let last = null;
  for (const wanted of [...fresh.childNodes]) {
    const index = wanted instanceof Element || wanted.nodeValue?.trim() ? rest.findIndex((node) => kindOf(node) === kindOf(wanted)) : -1;
    if (index < 0) {
      shown.insertBefore(wanted, last ? last.nextSibling : shown.firstChild);
      last = wanted;
      continue;
    }
    for (const gone of rest.splice(0, index)) gone.remove();
    [last] = rest.splice(0, 1);
    merge(last, wanted);
  }
  for (const gone of [...rest, ...spaces]) gone.remove();
}

/**
 * Keeps the room of each banner that has gone, so that no other banner's button slides under a finger.
 * @param {Document} page
 */
function keepBannersInPlace(page) {
  const fresh = page.getElementById("halts");
  /** @param {Element} banner */
  const nameOf = (banner) => banner.id || (banner.querySelector("strong")?.textContent ?? "");
  /** @type {Element | null} */
  let previous = null;
  for (const shown of document.querySelectorAll("#halts > *")) {
    /** @type {Element | undefined} */
    let same = [...(fresh?.children ?? [])].find((banner) => nameOf(banner) === nameOf(shown));
    const hasButtonBelow = document.querySelector("#halts > :last-child") !== shown && fresh?.querySelector("button");
    if (!same && hasButtonBelow) {
      same = page.createElement("div");
      same.id = nameOf(shown);
      same.className = "banner ended quiet";
      same.textContent = "This has ended.";
      if (same instanceof HTMLElement) same.style.height = `${shown.getBoundingClientRect().height}px`;
      fresh?.insertBefore(same, previous ? previous.nextSibling : fresh.firstChild);
    }
    previous = same ?? previous;
  }
}

/** @returns {HTMLElement[]} */
export function rows() {
  return [...document.querySelectorAll("li")].filter((item) => item.matches(".row"));
}

/** @param {Document} page */
export function update(page) {
  const visible = rows().filter((row) => row.getBoundingClientRect().bottom > 0 && row.getBoundingClientRect().top < innerHeight);
  const before = visible.map((row) => row.getBoundingClientRect());
  document.title = page.title;
  keepBannersInPlace(page);
  for (const shown of document.querySelectorAll("[data-region]")) {
    const fresh = page.getElementById(shown.id);
    if (fresh) merge(shown, fresh);
  }
  // A row is never removed or reordered, and a new one goes to the end of its list.
  for (const fresh of page.querySelectorAll(".row")) {
    const shown = document.getElementById(fresh.id);
    if (shown) merge(shown, fresh);
    else document.getElementById(fresh.parentElement?.id ?? "")?.append(fresh);
  }
  visible.forEach((row, index) => {
    if (row.getBoundingClientRect().height !== before[index].height) row.style.height = `${before[index].height}px`;
  });
  const anchor = visible.findIndex((row) => row.parentElement?.id !== "unknown");
  if (anchor >= 0) scrollBy(0, visible[anchor].getBoundingClientRect().top - before[anchor].top);
}
