// The way to any page: by steps, by number or by dragging.

import { $, h, redraw } from "./dom.js";
import { count } from "./format.js";
import * as state from "./state.js";

const SIZES = [10, 25, 50, 100, 250];
const USUAL_SIZE = 25;
// The API's limits.
const [MOST_ROWS, MOST_PAGES] = [1000, 1e12];

let pages = 1;

const whole = (text, otherwise) => (/^[1-9]\d*$/.test(text) ? Number(text) : otherwise);

export const number = () => Math.min(whole(state.get("page"), 1), MOST_PAGES);

export const size = () => Math.min(whole(state.get("size"), USUAL_SIZE), MOST_ROWS);

export function goTo(wanted, gesture) {
  const page = Math.max(1, Math.min(wanted, pages));
  state.update({ page: page > 1 ? page : null }, gesture);
}

export const turn = (step) => goTo(number() + step, state.thisPress());

$("#first").onclick = () => goTo(1);
$("#previous").onclick = () => goTo(number() - 1);
$("#next").onclick = () => goTo(number() + 1);
$("#last").onclick = () => goTo(pages);
$("#scrubber").oninput = (event) => goTo(event.target.valueAsNumber, state.thisPress());
$("#page").onfocus = (event) => event.target.select();
$("#page").onchange = (event) => {
  goTo(whole(event.target.value.normalize("NFKC").replace(/[\s,]/g, ""), number()));
  drawPager();
};
$("#size").onchange = (event) => {
  const first = (number() - 1) * size();
  state.update({ size: event.target.value, page: Math.floor(first / event.target.value) + 1 });
};

export function drawPager(totalPages = pages) {
  pages = Math.max(1, totalPages);
  $("#page").value = count(number());
  $("#page").style.setProperty("--digits", count(Math.max(pages, number())).length);
  $("#pages").textContent = `of ${count(pages)}`;
  // Not `disabled`, which would drop the keyboard's focus on reaching the end.
  $("#first").ariaDisabled = $("#previous").ariaDisabled = number() === 1;
  $("#last").ariaDisabled = $("#next").ariaDisabled = number() >= pages;
  Object.assign($("#scrubber"), { max: pages, value: number(), disabled: pages === 1 });
  $("#scrubber").style.setProperty("--share", Math.min(1, (number() - 1) / (pages - 1 || 1)));
  const sizes = [...new Set([...SIZES, size()])].sort((a, b) => a - b);
  redraw(
    $("#size"),
    sizes.map((rows) => h("option", { value: rows, selected: rows === size() }, `${rows} rows`)),
  );
}
