// Small parts of the page. Strings become text nodes, and never markup.

const SHAPES = ["svg", "path", "circle", "rect", "title"];

function make(tag, attributes, ...children) {
  const node = SHAPES.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child || child === 0) node.append(child);
  }
  return node;
}

const faint = (...children) => make("span", {class: "faint"}, children);
const section = (title, ...children) => [make("h3", {}, title), children];
const list = (items) => make("ul", {}, items.map((item) => make("li", {}, item)));
const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const shortName = (file) => file.split("/").pop();
const titleOf = (folder) => folder.replace(/\/$/, "") || "the program";

function button(kind, action, ...children) {
  const onclick = (event) => {
    event.stopPropagation();
    action();
  };
  return make("button", {class: kind, onclick}, children);
}

const colourOf = (group) => (group.kind === "kernel" && group.main?.backward ? "backward" : group.kind);

function chip(group, count = 1, name = group.name) {
  return button(`chip ${colourOf(group)}`, () => showGroup(group), name, count > 1 && ` ×${count}`);
}

function lineLink(origin) {
  if (!origin?.at) return null;
  const text = shortName(origin.file) + (origin.line ? `:${origin.line}` : "");
  return button("link", () => goToLine(origin.at), text);
}

/** A menu of `[label, value]`, and below it what `draw` makes of the chosen value. */
function chooser(label, choices, draw, first = 0) {
  const below = make("div", {});
  const redraw = () => below.replaceChildren(make("div", {}, draw(choices[menu.selectedIndex][1])));
  const options = choices.map(([text]) => make("option", {}, text));
  const menu = make("select", {"aria-label": label, onchange: redraw}, options);
  menu.selectedIndex = Math.max(first, 0);
  menu.hidden = choices.length < 2;
  if (choices.length) redraw();
  return [menu, below];
}

function table(headings, rows) {
  const cell = (tag) => (content, at) =>
    make(tag, {class: headings[at].startsWith("#") ? "number" : ""}, content);
  const head = make("tr", {}, headings.map((text) => text.replace("#", "")).map(cell("th")));
  return make("table", {class: "list"}, head, rows.map((row) => make("tr", {}, row.map(cell("td")))));
}

function bar(share, text) {
  const filled = make("div", {style: `width: ${Math.min(100 * share || 0, 100)}%`});
  return [text, make("div", {class: "bar"}, filled)];
}

function scaled(value, units) {
  const power = Math.min(Math.max(Math.floor(Math.log10(value || 1) / 3), 0), units.length - 1);
  return `${Number((value / 1000 ** power).toPrecision(3))} ${units[power]}`;
}

const bytesText = (bytes) => scaled(bytes, ["B", "kB", "MB", "GB", "TB"]);
const timeText = (seconds) => scaled(seconds * 1e9, ["ns", "µs", "ms", "s"]);
const percent = (share) => `${Math.round(100 * share || 0)}%`;
const fileText = (path) => make("pre", {}, dump.files.get(path));

