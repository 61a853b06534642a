// The tabs, and what is chosen.

const state = {group: null, edge: null, line: null, marks: []};

const TABS = [
  ["Times", timesView, () => dump.timings.length],
  ["Source", sourceView, () => true],
  ["Groups", groupsView, () => dump.plans.length],
  ["Kernels", kernelsView, () => dump.plans.length],
  ["Left to the framework", leftView, () => dump.left.length],
  ["Memory", memoryView, () => dump.plans.length],
  ["Stages", stagesView, () => dump.plans.length],
];

/** Makes a node of the view stand out whenever `isChosen` holds. */
function marked(node, isChosen) {
  state.marks.push([node, isChosen]);
  node.classList.toggle("chosen", isChosen());
  return node;
}

function markChosen() {
  for (const [node, isChosen] of state.marks) node.classList.toggle("chosen", isChosen());
}

function showTab(name) {
  const tabs = TABS.filter(([, , isWanted]) => isWanted());
  const [title, draw] = tabs.find(([own]) => own === name) ?? tabs[0];
  document.getElementById("tabs").replaceChildren(...tabs.map(([own]) =>
    make("button", {role: "tab", "aria-selected": own === title, onclick: () => showTab(own)}, own)));
  state.marks = [];
  const view = document.getElementById("view");
  view.replaceChildren(make("div", {}, draw()));
  view.scrollTop = 0;
  view.querySelector("tr.chosen, .row.chosen")?.scrollIntoView({block: "center"});
}

document.addEventListener("DOMContentLoaded", () => {
  for (const part of document.querySelectorAll("script[type='application/json']")) {
    readPart(JSON.parse(part.textContent));
  }
  const of = (kind) => dump.groups.filter((group) => group.kind === kind);
  document.getElementById("summary").textContent =
    `${plural(of("kernel").length, "kernel")} (${alike(of("kernel")).length} distinct), ${plural(of("matmul").length, "matmul")}`;
  const reports = [...dump.files].filter(([path, text]) => path.endsWith("report.txt") && text);
  const remarks = [...dump.notes, ...reports.map(([, text]) => text)];
  showDetail(
    make("h2", {}, "Click a line or a step"),
    list([["kernel", "a fused kernel"], ["backward", "one that mostly computes a gradient"],
      ["matmul", "a matrix product"], ["sort", "a sort or a top-k"], ["host", "a loop, a branch or a size"],
      ["left", "an op left to the framework"]]
      .map(([kind, meaning]) => [make("span", {class: `chip ${kind}`}, kind), meaning])),
    remarks.length > 0 && section("Notes", list(remarks)));
  showTab();
});
