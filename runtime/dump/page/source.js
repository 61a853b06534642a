// The user's source, with the steps that each line runs in.

const MOST_CHIPS = 8;

/** The steps that are mostly this line's work come first. */
function chipsOf(line) {
  const isOwn = (same) => same.some((group) => group.main.at === line);
  const kinds = alike([...line.groups]).sort((a, b) => isOwn(b) - isOwn(a));
  return [
    kinds.slice(0, MOST_CHIPS).map((same) => chip(same[0], same.length)),
    kinds.length > MOST_CHIPS && button("link", () => showLine(line), `${kinds.length - MOST_CHIPS} more`),
  ];
}

function lineRows(line, earlier) {
  const isUsed = line.groups.size + line.left.size > 0;
  const attributes = isUsed ? {class: "used", onclick: () => showLine(line)} : {class: "unused"};
  const left = [...line.left].map((op) => button("chip left", () => showLine(line), op.op));
  const row = make("tr", attributes,
    make("td", {class: "number"}, make("code", {}, line.number || "")),
    make("td", {},
      make("code", {}, line.text ?? "(the dump does not have this line's text)"),
      isUsed && make("div", {class: "marks"}, chipsOf(line), left)));
  marked(row, () => state.line === line || line.groups.has(state.group));
  line.row = row;
  const skips = earlier && earlier.number + 1 < line.number;
  return [skips && make("tr", {}, make("td", {class: "number"}, "⋮"), make("td", {})), row];
}

function sourceView() {
  if (dump.sources.size === 0) {
    return make("p", {}, "No op comes from a line of your own code, as with a model made only of a framework's layers. " +
      "The other tabs show every op. In C++, lines need -g or set_location.");
  }
  const used = (lines) => [...lines.values()].filter((line) => line.groups.size > 0).length;
  const files = [...dump.sources].sort((a, b) => used(b[1]) - used(a[1]));
  return files.map(([file, byNumber]) => {
    const lines = [...byNumber.values()].sort((a, b) => a.number - b.number);
    return [
      make("h2", {}, shortName(file), " ", file.includes("/") && make("small", {}, faint(file))),
      make("table", {class: "source"}, lines.map((line, at) => lineRows(line, lines[at - 1]))),
    ];
  });
}

function goToLine(line) {
  if (!line.groups.has(state.group)) state.line = line;
  showTab("Source");
  line.row.scrollIntoView({block: "center"});
}

