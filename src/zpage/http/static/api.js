// Calls the API, asks for the token when it is needed, and shows what went wrong.

import { $ } from "./dom.js";

export const address = (path, pairs = []) => `api/${path}${pairs.length ? "?" : ""}${new URLSearchParams(pairs)}`;

export const inCollection = (name, route) => `${encodeURIComponent(name)}/${route}`;

// Gives the answer, and the milliseconds that the server took.
export async function ask(path, pairs) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(address(path, pairs), { headers }).catch(() => {
    throw new Error("zpage serve does not answer. Is it still running?");
  });
  if (response.status === 401) {
    await logIn(token);
    return ask(path, pairs);
  }
  const body = await response.json().catch(() => null);
  if (!response.ok || !body) throw new Error(body?.detail ?? `The server answered with status ${response.status}.`);
  return { body, ms: Number(response.headers.get("Server-Timing")?.split("dur=")[1]) };
}

let loggingIn;

function logIn(rejected) {
  const dialog = $("#login");
  loggingIn ??= new Promise((resolve) => {
    if (rejected) $("#login p").textContent = "That is not the token. Try again.";
    // Refusing `cancel` is not enough: a browser honours a second Esc.
    dialog.onclose = () => loggingIn && !dialog.open && dialog.showModal();
    dialog.onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem("token", event.target.elements.token.value.trim());
      event.target.reset();
      dialog.close();
      loggingIn = null;
      resolve();
    };
    dialog.showModal();
  });
  return loggingIn;
}

export function showProblem(error) {
  $("#problem").hidden = !error;
  $("#problem span").textContent = error?.message ?? "";
}

// Wraps a task that reads the current state. It never runs twice at once, and runs once more if it was called
// meanwhile, so dragging or typing neither floods the server nor ends on a stale answer.
export function oneAtATime(task) {
  let [isRunning, isWanted] = [false, false];
  return async () => {
    isWanted = true;
    if (isRunning) return;
    isRunning = true;
    while (isWanted) {
      isWanted = false;
      await task().catch((error) => isWanted || showProblem(error));
    }
    isRunning = false;
  };
}
