// The panel that slides in over a view: a record, a query's steps or a family's leaks. Each is open while its
// parameter is in the URL, so Back closes it.

import { $, h, redraw } from "./dom.js";
import * as state from "./state.js";

const drawer = $("#drawer");
let shown;
let isPressedOutside = false;

$("#drawer header button").onclick = () => drawer.close();
// The backdrop also gets the second half of the double click that opened it, and the end of a drag over the text.
drawer.onpointerdown = (event) => (isPressedOutside = event.target === drawer);
drawer.onclick = (event) => isPressedOutside && event.target === drawer && event.detail < 2 && drawer.close();
drawer.onclose = () => {
  if (drawer.open || !shown) return;
  const { parameter } = shown;
  shown = null;
  state.update({ [parameter]: null });
};

// `load` gives the content. What it throws is shown in its place.
export async function show(parameter, title, load) {
  if (shown?.link === state.link({})) return;
  shown = { parameter, load, link: state.link({}) };
  redraw($("#drawer-title"), title);
  redraw($("#drawer-body"), h("p", { class: "absent" }, "Loading…"));
  if (!drawer.open) drawer.showModal();
  await reload();
}

// Content that has not changed stays, and with it the reader's selection.
export async function reload() {
  const asked = shown;
  if (!asked) return;
  const content = h("div", {}, await asked.load().catch((error) => h("p", { role: "alert" }, error.message)));
  if (asked === shown && content.textContent !== $("#drawer-body").textContent) redraw($("#drawer-body"), content);
}

export function closeUnlessWanted() {
  if (shown?.link === state.link({})) return;
  shown = null;
  drawer.close();
}
