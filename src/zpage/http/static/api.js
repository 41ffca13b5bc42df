// Calls the API, asks for the token when it is needed, and shows which view is waiting or has failed.

import { $ } from "./dom.js";

let loggingIn;

export const address = (path, pairs = []) => `api/${path}${pairs.length ? "?" : ""}${new URLSearchParams(pairs)}`;

export const inCollection = (name, route) => `${encodeURIComponent(name)}/${route}`;

export const token = () => sessionStorage.getItem("token");

// Gives a response that is not an error.
export async function request(url) {
  const sent = token();
  const response = await fetch(url, { headers: sent ? { Authorization: `Bearer ${sent}` } : {} }).catch(() => {
    $("#login").close();
    throw new Error("zpage serve does not answer. Is it still running?");
  });
  if (response.status === 401) {
    if (sent === token()) await logIn(sent);
    return request(url);
  }
  if (!loggingIn) $("#login").close();
  if (response.ok) return response;
  const refusal = await response.json().catch(() => null);
  const { status } = response;
  throw Object.assign(new Error(refusal?.detail ?? `The server answered with status ${status}.`), { status });
}

// Gives the answer, and the milliseconds that the server took.
export async function ask(path, pairs) {
  const response = await request(address(path, pairs));
  return { body: await response.json(), ms: Number(response.headers.get("Server-Timing")?.split("dur=")[1]) };
}

// The dialog stays open until a request has got through.
function logIn(rejected) {
  const [dialog, reason] = [$("#login"), $("#login [role=alert]")];
  loggingIn ??= new Promise((resolve) => {
    reason.textContent = rejected ? "That is not the token. Try again." : "";
    // Refusing `cancel` is not enough: a browser honours a second Esc.
    dialog.onclose = () => loggingIn && !dialog.open && dialog.showModal();
    dialog.oninput = () => (reason.textContent = "");
    dialog.onsubmit = (event) => {
      event.preventDefault();
      const typed = event.target.elements.token.value.trim().replace(/^Bearer\s+/i, "");
      event.target.reset();
      if (!/^[!-~]+$/.test(typed)) {
        reason.textContent = "That is not the token, which has only ASCII and no spaces.";
        return;
      }
      sessionStorage.setItem("token", typed);
      loggingIn = null;
      resolve();
    };
    if (!dialog.open) dialog.showModal();
  });
  return loggingIn;
}

export function showProblem(error) {
  $("#problem").hidden = !error;
  $("#problem span").textContent = error?.message ?? "";
}

// Wraps a task that reads the current state. It never runs twice at once, and runs once more if it was called
// meanwhile, so dragging or typing neither floods the server nor ends on a stale answer. The task can ask whether
// that has happened. The style sheet dims each `.answer` in a view that is busy or has failed.
export function loader(view, task) {
  let isWanted = false;
  return async () => {
    isWanted = true;
    if (view.ariaBusy === "true") return;
    view.ariaBusy = "true";
    let problem;
    while (isWanted) {
      isWanted = false;
      problem = await task(() => isWanted).then(
        () => null,
        (error) => error,
      );
    }
    view.ariaBusy = "false";
    view.classList.toggle("failed", problem !== null);
    if (!view.hidden) showProblem(problem);
  };
}
