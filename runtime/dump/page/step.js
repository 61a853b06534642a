// The panel at the side: one step, one edge, or one line.

const CODE = {".cu": "CUDA", ".ptx": "PTX", ".loops.txt": "Loops", ".ll": "LLVM IR", ".s": "Assembly"};

function showDetail(...children) {
  const panel = document.getElementById("detail");
  panel.replaceChildren(make("div", {}, children));
  panel.scrollTop = 0;
}

function bufferText(buffer) {
  return [make("code", {}, `${buffer.name}: ${buffer.type}`), buffer.called && faint(` ${buffer.called}`)];
}

function reasonFor(edge) {
  if (edge.tiled) return `both are stages of ${edge.to.tile}, which keeps it out of memory`;
  return edge.reason || "they are steps of their own";
}

function edgeText(edge, other) {
  return [
    chip(other),
    make("span", {class: edge.tiled ? "matmul" : "cut"}, reasonFor(edge)),
    edge.advice && make("p", {class: "advice"}, edge.advice),
  ];
}

function originText(origin) {
  return [
    lineLink(origin), " ", origin.backward ? `gradient of ${origin.op}` : origin.op,
    origin.name && faint(` ${origin.name}`),
    origin.at?.text && make("div", {}, make("code", {class: "faint"}, origin.at.text.trim())),
  ];
}

/** From the file that has a line for each variant, and under it one for its registers. */
function variantsIn(home) {
  const [target, ...lines] = dump.files.get(`${home}variants.txt`).trimEnd().split("\n");
  const variants = [];
  for (const line of lines) {
    if (line.startsWith(" ")) variants.at(-1).resources = line.trim();
    else variants.push({name: line.split(":")[0], condition: line.slice(line.indexOf(":") + 2)});
  }
  return {target, variants};
}

function kernelText([name, home]) {
  const {target, variants} = variantsIn(home);
  const ran = dump.timings[0]?.steps.find((step) => step.name === name)?.variant;
  const code = (variant) => {
    const present = Object.keys(CODE).filter((end) => dump.files.has(home + variant + end));
    return chooser("Language", present.map((end) => [CODE[end], home + variant + end]), fileText);
  };
  const rows = variants.map((x) => [x.name, make("code", {}, x.condition), x.resources]);
  const names = variants.map((x) => [x.name, x.name]);
  return [
    section("Form", fileText(`${home}form.txt`)),
    section("Variants", make("p", {}, target), table(["Name", "When", "Uses"], rows)),
    section("Code", chooser("Variant", names, code, variants.findIndex((x) => x.name === ran))),
  ];
}

function showGroup(group) {
  state.group = group;
  state.edge = state.line = null;
  const same = dump.groups.filter((other) => other.like === group.like && other !== group);
  const part = (title, items) => items.length > 0 && section(title, list(items));
  showDetail(
    make("h2", {class: colourOf(group)}, group.name),
    make("p", {class: "faint"},
      group.kind === "host" ? "A step of the host" : `A ${group.kind}`,
      ` in ${titleOf(group.plan.folder)}`, group.tile && `, and a stage of ${group.tile}`, ". ",
      button("link", () => showTab("Groups"), "Show in the graph")),
    part("From", group.origins.map(originText)),
    part("Reads", group.reads.map(bufferText)),
    part("Writes", group.writes.map(bufferText)),
    part("Apart from what it reads", group.edges.map((edge) => edgeText(edge, edge.from))),
    part("Apart from what reads it", group.outgoing.map((edge) => edgeText(edge, edge.to))),
    same.length > 0 && make("details", {},
      make("summary", {}, `${same.length} more like it`), same.map((other) => chip(other))),
    chooser("Kernel", group.kernels.map((kernel) => [kernel[0], kernel]), kernelText));
  markChosen();
}

function showEdge(edge) {
  state.edge = edge;
  showDetail(
    make("h2", {}, edge.tiled ? "An edge within a tile kernel" : "A cut edge"),
    make("p", {}, chip(edge.from), "→ ", chip(edge.to)),
    section("Passes", list(edge.buffers.map(bufferText))),
    section("Why", make("p", {}, reasonFor(edge))),
    edge.advice && section("What you could change", make("p", {class: "advice"}, edge.advice)));
  markChosen();
}

function showLine(line) {
  state.line = line;
  state.group = state.edge = null;
  const steps = alike([...line.groups]).map((same) => [chip(same[0], same.length), faint(same[0].kind)]);
  const left = [...line.left].map((op) => [make("code", {class: "left"}, op.op), `: ${op.reason}`]);
  showDetail(
    make("h2", {}, `${shortName(line.file)}:${line.number}`),
    line.text !== null && make("pre", {}, line.text.trim()),
    steps.length > 0 && section("Runs in", list(steps)),
    left.length > 0 && section("Left to the framework", list(left)));
  markChosen();
}

