// Makes a passkey on the Access page, and signs with one on the page about a call.
import { post } from "./post.js";

const REMEMBERED_NAME = "countersign approver";
/** ES256, Ed25519 and RS256, which the gateway can verify. */
const ALGORITHMS = [-7, -8, -257];
const NO_PASSKEYS = "This browser has no passkeys. Open this link in Safari, Chrome, Edge or Firefox. In a chat app, choose “Open in browser” from its menu.";
const DECLINED = "The device gave no answer, so nothing was changed. You may have cancelled, or it may lack the passkey or a screen lock.";

const area = document.querySelector("[data-passkeys]");
const output = area?.querySelector("output");
const form = area?.querySelector("form");

/**
 * @param {string} text
 * @returns {ArrayBuffer}
 */
function decode(text) {
  return Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (letter) => letter.charCodeAt(0)).buffer;
}

/**
 * @param {ArrayBuffer} bytes
 * @returns {string}
 */
function encode(bytes) {
  return btoa(String.fromCharCode(...new Uint8Array(bytes))).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
}

/**
 * @param {string[]} ids
 * @returns {PublicKeyCredentialDescriptor[]}
 */
function descriptors(ids) {
  return ids.map((id) => ({ type: "public-key", id: decode(id) }));
}

/**
 * @param {FormData} fields
 * @returns {Promise<import("./post.js").Answer>}
 */
async function sign(fields) {
  const invitation = await post(location.pathname, fields);
  if (!invitation.ok) return invitation;
  const { nonce, challenge, credentials, timeout } = JSON.parse(invitation.text);
  const credential = await navigator.credentials.get({
    publicKey: { challenge: decode(challenge), allowCredentials: descriptors(credentials), userVerification: "required", timeout },
  });
  if (!(credential instanceof PublicKeyCredential && credential.response instanceof AuthenticatorAssertionResponse)) return { ok: false, text: DECLINED };
  const { authenticatorData, clientDataJSON, signature } = credential.response;
  localStorage.setItem(REMEMBERED_NAME, String(fields.get("approver")));
  return post("/console/signature", Object.entries({
    nonce,
    credential: encode(credential.rawId),
    authenticator_data: encode(authenticatorData),
    client_data: encode(clientDataJSON),
    signature: encode(signature),
  }));
}

/**
 * Nothing is attested, so the challenge here proves nothing. The fingerprint in gateway.toml does.
 * @param {FormData} fields
 * @returns {Promise<import("./post.js").Answer>}
 */
async function enrol(fields) {
  const [name, random] = [String(fields.get("name")), () => crypto.getRandomValues(new Uint8Array(32))];
  const credential = await navigator.credentials.create({
    publicKey: {
      challenge: random(),
      rp: { name: "Countersign" },
      user: { id: random(), name, displayName: name },
      pubKeyCredParams: ALGORITHMS.map((alg) => ({ type: "public-key", alg })),
      authenticatorSelection: { residentKey: "preferred", userVerification: "required" },
    },
  });
  if (!(credential instanceof PublicKeyCredential && credential.response instanceof AuthenticatorAttestationResponse)) return { ok: false, text: DECLINED };
  fields.set("credential", encode(credential.rawId));
  fields.set("public_key", encode(credential.response.getPublicKey() ?? new ArrayBuffer(0)));
  localStorage.setItem(REMEMBERED_NAME, name);
  return post("/console/passkeys", fields);
}

/** @returns {string} Why passkeys cannot be used on this page, if they cannot. */
function obstacle() {
  const origin = area?.getAttribute("data-passkeys");
  if (origin !== location.origin) return `Passkeys work only at the console's own address. Open ${origin}${location.pathname} instead.`;
  return "PublicKeyCredential" in window ? "" : NO_PASSKEYS;
}

if (form && output) {
  const names = form.querySelector("select");
  if (names && !names.value) names.value = localStorage.getItem(REMEMBERED_NAME) ?? "";
  output.value = obstacle();
  form.hidden = Boolean(output.value);
  form.addEventListener("input", () => form.querySelector("[data-typed]")?.replaceChildren(String(new FormData(form).get("amount"))));
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (form.ariaBusy) return;
    [form.ariaBusy, output.value] = ["true", ""];
    const isSigning = form.matches("#sign");
    const answer = await (isSigning ? sign : enrol)(new FormData(form, event.submitter)).catch(() => ({ ok: false, text: DECLINED }));
    [form.ariaBusy, output.value, form.hidden] = [null, answer.text, answer.ok && isSigning];
    output.classList.toggle("done", answer.ok);
  });
}
