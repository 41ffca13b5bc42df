// The panel that slides in over a view: a record, a query's steps or a family's keys.

import { $, h, redraw } from "./dom.js";

const drawer = $("#drawer");
let whenDismissed;

$("#drawer header button").onclick = () => drawer.close();
drawer.onclick = (event) => event.target === drawer && drawer.close();
drawer.onclose = () => drawer.open || whenDismissed?.();

// `load` gives the content. What it throws is shown in its place.
export async function open(title, load, onDismissed) {
  const content = h("div", {}, h("p", { class: "absent" }, "Loading…"));
  whenDismissed = onDismissed;
  redraw($("#drawer-title"), title);
  redraw($("#drawer-body"), content);
  if (!drawer.open) drawer.showModal();
  redraw(content, await load().catch((error) => h("p", { role: "alert" }, error.message)));
}

export function close() {
  whenDismissed = null;
  drawer.close();
}
