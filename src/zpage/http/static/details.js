// What opens over a collection's rows: the drawer with one record or a query's steps, and the menu of downloads.

import { address, ask, inCollection, request, showProblem, token } from "./api.js";
import { $, h, redraw } from "./dom.js";
import * as drawer from "./drawer.js";
import * as format from "./format.js";

const DEEPEST = 4;

// Nested values as lists of names and values, as deep as there is room for.
function tree(held, depth = 0) {
  if (held === null) return format.value({}, null);
  if (typeof held !== "object") return format.text(`${held}`);
  const entries = Object.entries(held);
  const isFlatList = Array.isArray(held) && held.every((item) => typeof item !== "object");
  if (isFlatList || !entries.length || depth === DEEPEST) return h("code", {}, JSON.stringify(held));
  const entry = ([name, item]) => [h("dt", {}, format.text(name)), h("dd", {}, tree(item, depth + 1))];
  return h("dl", { class: "nested" }, entries.map(entry));
}

// `page` has the matches to mark, which hold as long as the text is the same.
export function showRecord(schema, id, page) {
  drawer.show("record", [h("span", { class: "absent" }, `${schema.name} `), format.text(id)], async () => {
    // By a lookup, since a browser would take an id such as ".." in a path for a step up.
    const [record] = (await ask(inCollection(schema.name, "page"), [["id__eq", id]])).body.content;
    if (!record) throw new Error(`There is no ${schema.name} with this id.`);
    const at = page?.content.findIndex((row) => row.id === record.id);
    const entry = (field) => {
      const held = record[field.name] ?? null;
      const highlights = `${page?.content[at]?.[field.name]}` === `${held}` ? page?.highlights?.[at] : undefined;
      return [
        h("dt", {}, format.text(field.name), h("small", {}, field.many ? `list of ${field.kind}` : field.kind)),
        h("dd", {}, field.kind === "json" ? tree(held) : format.value(field, held, { highlights })),
      ];
    };
    return h("dl", { class: "record" }, schema.fields.map(entry));
  });
}

export function showSteps(schema, parameters) {
  drawer.show("steps", "How this page was found", async () => {
    const { steps } = (await ask(inCollection(schema.name, "explain"), parameters)).body;
    const slowest = Math.max(...steps.map((step) => step.ms));
    const item = (step) =>
      h(
        "li",
        { style: { "--share": step.ms / slowest || 0 } },
        h("b", {}, step.name),
        h("span", {}, format.duration(step.ms)),
        h("small", {}, [format.counted(step.rows, "row"), step.how].filter(Boolean).join(" · ")),
      );
    return [
      h("ol", { class: "plan" }, steps.map(item)),
      h(
        "p",
        { class: "absent" },
        "Measured afresh, stage by stage, without the counts of the side panel. Each “where” is that lookup on its own.",
      ),
    ];
  });
}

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
