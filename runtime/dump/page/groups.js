// A plan's groups as a graph: one to a row in the order of running, and the edges in lanes beside.

const ROW = 44;
const LANE = 9;
const MOST_LANES = 24;

/** Edges from one group share a lane, and short ones lie nearest. Gives the lane of each group. */
function assignLanes(groups) {
  const spans = groups
    .filter((group) => group.outgoing.length > 0)
    .map((group) => ({group, from: group.row, to: group.outgoing.at(-1).to.row}))
    .sort((a, b) => a.to - a.from - (b.to - b.from));
  const lanes = [];
  for (const span of spans) {
    const isFree = (lane) => lane.every((other) => other.to <= span.from || other.from >= span.to);
    const free = lanes.findIndex(isFree);
    span.group.lane = free < 0 ? lanes.push([]) - 1 : free;
    lanes[span.group.lane].push(span);
  }
  return lanes.length;
}

function drawEdges(groups) {
  groups.forEach((group, row) => (group.row = row));
  const lanes = assignLanes(groups);
  const step = LANE * Math.min(1, MOST_LANES / lanes);
  const right = 14 + step * lanes;
  const middle = (group) => group.row * ROW + 13;
  const paths = groups.flatMap((group) => group.edges).map((edge) => {
    const [top, bottom] = [middle(edge.from), middle(edge.to)];
    const x = right - 12 - step * edge.from.lane;
    const d = `M${right} ${top}Q${x} ${top} ${x} ${top + 14}V${bottom - 14}Q${x} ${bottom} ${right} ${bottom}`;
    const path = make("path", {d, class: edge.tiled ? "matmul" : "cut", onclick: () => showEdge(edge)},
      make("title", {}, reasonFor(edge)));
    return marked(path, () => (state.edge ? state.edge === edge : [edge.from, edge.to].includes(state.group)));
  });
  const dots = groups.map((group) =>
    make("circle", {cx: right, cy: middle(group), r: 4.5, class: colourOf(group), onclick: () => showGroup(group)}));
  return make("svg", {width: right + 8, height: groups.length * ROW}, paths, dots);
}

function groupRow(group) {
  const cuts = collect(group.edges.filter((edge) => !edge.tiled), reasonFor).map(([edge]) =>
    button("cut", () => showEdge(edge), reasonFor(edge), edge.advice && " (you can change this)"));
  const row = make("div", {class: group.tile ? "row tiled" : "row"},
    make("div", {}, chip(group), lineLink(group.main), " ", faint(group.main?.name)),
    make("div", {}, make("small", {}, cuts.map((cut, at) => [at > 0 && "; ", cut]))));
  return marked(row, () => state.group === group);
}

/** A menu of the plans, which starts at the chosen step's. */
function byPlan(draw) {
  const plans = dump.plans.map((plan) => [titleOf(plan.folder), plan]);
  return chooser("Plan", plans, draw, dump.plans.indexOf(state.group?.plan));
}

function groupsView() {
  return byPlan((plan) => [
    make("p", {class: "faint"}, "Steps run from top to bottom. An ", make("span", {class: "cut"}, "orange"),
      " edge is a trip through memory, and its reason stands below the step that it leads to. A ",
      make("span", {class: "matmul"}, "green"), " one stays within a tile kernel."),
    make("div", {class: "graph"}, drawEdges(plan.groups), make("div", {}, plan.groups.map(groupRow))),
  ]);
}

