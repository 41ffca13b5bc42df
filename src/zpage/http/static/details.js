// What the drawer shows of a collection: one record, or how a query was answered.

import { ask, inCollection } from "./api.js";
import { h } from "./dom.js";
import * as drawer from "./drawer.js";
import * as format from "./format.js";
import * as state from "./state.js";

let openId = null;

export function showRecord(schema) {
  const id = state.get("record");
  if (id === openId) return;
  openId = id;
  if (id === null) return drawer.close();
  const load = async () => {
    // By a lookup, since a browser would take an id such as ".." in a path for a step up.
    const [record] = (await ask(inCollection(schema.name, "page"), [["id__eq", id]])).body.content;
    if (!record) throw new Error(`There is no ${schema.name} with this id.`);
    const entry = (field) => [
      h("dt", {}, format.text(field.name), h("small", {}, field.many ? `list of ${field.kind}` : field.kind)),
      h("dd", {}, format.value(field, record[field.name] ?? null)),
    ];
    return h("dl", { class: "record" }, schema.fields.map(entry));
  };
  const title = [h("span", { class: "absent" }, `${schema.name} `), format.text(id)];
  drawer.open(title, load, () => state.update({ record: null }));
}

export function showSteps(schema, parameters) {
  drawer.open("How this page was found", async () => {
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
      h("p", { class: "absent" }, "Measured afresh, stage by stage. Each “where” is that lookup on its own."),
    ];
  });
}
