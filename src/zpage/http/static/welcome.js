// What a database with no collections shows: which one it is, and commands that fill that very one.

import { $, h, redraw } from "./dom.js";

const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

export function drawWelcome({ server, url, hasKeys }) {
  const commands = (...lines) =>
    h("pre", {}, lines.map((line) => `zpage ${line} --url ${quoted(url ?? "URL")}`).join("\n"));
  redraw(
    $("#welcome"),
    h("h1", {}, "No collections yet"),
    server && h("p", {}, "This page shows ", h("b", {}, server), hasKeys ? ", which has keys." : ", which is empty."),
    hasKeys && [
      h(
        "p",
        {},
        "The ",
        h("a", { href: "?view=ttl" }, "TTL audit"),
        " groups them by name. To page through hashes such as user:1, index them where they are:",
      ),
      commands("index user"),
    ],
    h("p", {}, `${hasKeys ? "Or load" : "Load"} a file of your own, or some real data to play with:`),
    commands("import people.csv --into people", "demo --no-serve"),
    url?.includes("PASSWORD") && h("p", {}, "Put the password in place of PASSWORD."),
  );
}
