// Sends a form's fields to the console, and reads its answer as a message for a person.

export const PATIENCE_MS = 30000;
const OFFLINE = "The console cannot be reached. What you typed is kept. Look at the call before you try again.";

/** @typedef {{ ok: boolean, text: string }} Answer The text is empty if the form has simply worked. */

/**
 * @param {string} address
 * @param {Iterable<[string, unknown]>} fields
 * @returns {Promise<Answer>}
 */
export async function post(address, fields) {
  const body = new URLSearchParams([...fields].map(([name, value]) => [name, String(value)]));
  try {
    const response = await fetch(address, { method: "POST", body, redirect: "manual", signal: AbortSignal.timeout(PATIENCE_MS) });
    const text = await response.text();
    if (!response.headers.get("content-type")?.includes("html")) return { ok: response.ok, text };
    return { ok: false, text: new DOMParser().parseFromString(text, "text/html").querySelector("h1")?.textContent ?? OFFLINE };
  } catch {
    return { ok: false, text: OFFLINE };
  }
}
