// Making elements and wording figures. Users' text only ever becomes a text node.

export const byId = (id) => document.getElementById(id);

/** An element with these properties and children. A child that is a string stays text. */
export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Sets an element's text, and hides the element if there is none. */
export function show(id, text) {
  const element = byId(id);
  element.hidden = !text;
  if (element.textContent !== (text ?? "")) element.textContent = text ?? "";
}

/** The chart library reads a few HTML tags in its labels, so those get this treatment. */
export const escaped = (text) =>
  text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

export const whole = (value) => (value == null ? "–" : Math.round(value).toLocaleString("en"));
export const score = (value) => (value == null ? "–" : value.toFixed(3));
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

const PREFIXES = [[1e12, "T"], [1e9, "G"], [1e6, "M"], [1e3, "k"], [1, ""], [1e-3, "m"], [1e-6, "µ"]];

/** Three digits and an SI prefix, such as 17.2 MB. */
export function quantity(value, unit) {
  if (value == null) return "–";
  const rounded = Number(value.toPrecision(3));
  const [size, prefix] = PREFIXES.find(([size]) => rounded >= size) ?? [1, ""];
  return `${Number((rounded / size).toPrecision(3))} ${prefix}${unit}`;
}

/** A node's name, after the one that its owner gave it or that of its site. */
export function title(nodes, at) {
  const own = nodes.label[at] || nodes.site[at];
  return own ? `${own} (${nodes.name[at]})` : nodes.name[at];
}

export const isEdge = (name) => name.startsWith("edge");

/** A legend's entry. */
export function key(mark, colour, text) {
  const sign = make("span", {}, `${mark} `);
  sign.style.color = colour;
  return make("li", {}, sign, text);
}
