// The view of a collection's memory: the records, and each index.

import { ask, inCollection } from "./api.js";
import { $, h, redraw } from "./dom.js";
import * as format from "./format.js";
import * as state from "./state.js";

function drawParts(stats) {
  const parts = [
    { name: "The records", kind: "", bytes: stats.recordBytes, isData: true },
    ...stats.indexes.map(({ fields, kind, isReady, bytes }) => ({
      name: fields.join(", "),
      kind: isReady ? kind : `${kind}, being built`,
      bytes,
    })),
    { name: "Shared by the indexes", kind: "", bytes: stats.sharedBytes },
  ];
  const most = Math.max(1, ...parts.map((part) => part.bytes));
  const row = ({ name, kind, bytes, isData }) =>
    h(
      "tr",
      {},
      h("th", { scope: "row" }, format.text(name), " ", kind && h("span", { class: "pill" }, kind)),
      h("td", { class: "plot" }, h("i", { class: isData && "plain", style: { "--from": 0, "--share": bytes / most } })),
      h("td", { class: "number" }, format.size(bytes)),
      h("td", { class: "number absent" }, bytes === null ? "" : format.percent(bytes, stats.bytes)),
    );
  const headings = ["Part", "", "Memory", "Share"].map((name, at) =>
    h("th", { scope: "col", class: at > 1 && "number" }, name),
  );
  redraw(
    $("#parts"),
    h("table", { class: "ranking" }, h("thead", {}, h("tr", {}, headings)), h("tbody", {}, parts.map(row))),
  );
}

export async function loadMemory() {
  const name = state.get("collection");
  const { body: stats } = await ask(inCollection(name, "stats")).catch((error) => {
    for (const part of ["#memory .tiles", "#parts"]) redraw($(part));
    throw error;
  });
  const isKnown = stats.bytes !== null;
  const tile = (title, bytes) =>
    format.tile(
      title,
      format.size(bytes),
      isKnown ? stats.rows > 0 && `${format.size(bytes / stats.rows)} a record` : "the server withholds it",
    );
  redraw(
    $("#memory .tiles"),
    format.tile("Records", format.count(stats.rows), `in ${name}`),
    tile("Memory", stats.bytes),
    tile("In the records", stats.recordBytes),
    tile("In the indexes", isKnown ? stats.bytes - stats.recordBytes : null),
  );
  drawParts(stats);
}
