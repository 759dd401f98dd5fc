// Takes a person back to the page that they wanted, as soon as this browser has a session. A link from
// another site comes without the session's cookie, so this is also what opens such a link.

const WAY_BACK = "countersign way back";
const PAUSE_MS = 1500;

const hasJustSignedIn = location.pathname === "/console/oidc";
const wanted = hasJustSignedIn ? (sessionStorage.getItem(WAY_BACK) ?? "/console/queue") : location.pathname + location.search;
sessionStorage.setItem(WAY_BACK, wanted);

while (!(await fetch("/console/session").catch(() => null))?.ok) {
  await new Promise((resume) => setTimeout(resume, PAUSE_MS));
}
location.replace(wanted);
