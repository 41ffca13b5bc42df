// Runs a view's requests, and says meanwhile that what it shows is out of date.

import { $ } from "./dom.js";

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
