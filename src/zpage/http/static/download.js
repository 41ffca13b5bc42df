// The menu that downloads all the matches, in their order.

import { address, inCollection, request, token } from "./api.js";
import { $, h, redraw } from "./dom.js";
import { showProblem } from "./loading.js";

const FORMATS = { csv: "CSV", jsonl: "JSON Lines" };

// A link cannot carry the token, and in the URL it would reach logs and histories. So the page fetches the file.
async function saveWithToken(link) {
  $("#download").ariaBusy = "true";
  try {
    const response = await request(link.href);
    const file = await response
      .blob()
      .catch(() => Promise.reject(new Error("The download broke off, and was not saved.")));
    const href = URL.createObjectURL(file);
    h("a", { href, download: link.download }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } finally {
    $("#download").ariaBusy = "false";
  }
}

function onclick(event) {
  $("#downloads").hidePopover();
  if (!token()) return;
  event.preventDefault();
  saveWithToken(event.currentTarget).catch(showProblem);
}

export function drawDownloads({ name }, query, page) {
  const link = (route, pairs, file, label) =>
    h("a", { href: address(inCollection(name, route), pairs), download: file, onclick }, label);
  const all = ([format, label]) =>
    link("export", [...query, ["format", format]], `${name}.${format}`, `All matches as ${label}`);
  redraw(
    $("#downloads"),
    Object.entries(FORMATS).map(all),
    link("page", page, token() && `${name}.json`, "This page from the API"),
  );
}

$("#downloads").onbeforetoggle = () => {
  const { bottom, right } = $("#download").getBoundingClientRect();
  $("#downloads").style.inset = `${bottom + 6}px ${innerWidth - right}px auto auto`;
};
