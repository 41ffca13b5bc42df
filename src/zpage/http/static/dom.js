// Builds elements. Strings only ever become text nodes, so a record's text cannot turn into markup.

export const $ = (selector) => document.querySelector(selector);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (name === "style") for (const entry of Object.entries(value)) element.style.setProperty(...entry);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

// Replaces the children. The keyboard's focus passes to the new element that has the same data-key.
export function redraw(container, ...children) {
  const key = container.contains(document.activeElement) ? document.activeElement.dataset.key : undefined;
  container.replaceChildren(...present(children));
  if (key === undefined) return;
  const keyed = [...container.querySelectorAll("[data-key]")];
  (keyed.find((element) => element.dataset.key === key) ?? keyed[0])?.focus({ preventScroll: true });
}

// Sets an input's value, unless somebody is typing in it.
export function fill(input, value) {
  if (!input.dataset.typing) input.value = value;
}

// Calls back once the typing pauses, and never with half of a syllable from an input method.
export function onTyping(input, pauseMs, callback) {
  let timer;
  const typed = (event) => {
    clearTimeout(timer);
    input.dataset.typing = "yes";
    if (event.isComposing) return;
    timer = setTimeout(() => {
      if (input.isConnected) callback(input.value); // else it was typed for the collection shown before
      delete input.dataset.typing;
    }, pauseMs);
  };
  input.addEventListener("input", typed);
  input.addEventListener("compositionend", typed);
  return input;
}
