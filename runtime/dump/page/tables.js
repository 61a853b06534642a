// The views that are tables: kernels, their times, and the ops that frit does not run.

function kernelsView() {
  const kinds = alike(dump.groups.filter((group) => group.kind !== "host"));
  const words = (same) => same.flatMap((group) =>
    [group.name, ...group.origins.flatMap((origin) => [origin.op, origin.name, origin.file])]);
  const row = (same) => [
    chip(same[0]), same[0].kind, same.length, lineLink(same[0].main), faint(same[0].main?.name),
  ];
  const found = make("div", {});
  const search = (text) => {
    const rows = kinds.filter((same) => words(same).some((word) => word.includes(text))).map(row);
    found.replaceChildren(table(["Step", "Kind", "#Alike", "Line", "Name"], rows));
  };
  search("");
  const oninput = (event) => search(event.target.value);
  return [make("input", {type: "search", placeholder: "Op, name or file", oninput}), found];
}

function timingTable({call, steps, peak}) {
  const total = steps.reduce((sum, step) => sum + step.seconds, 0);
  const row = (step) => {
    const group = groupNamed(step.name);
    const ofCopy = step.copy / step.seconds;
    const ofPeak = step.operations / step.seconds / peak;
    return [
      [group ? chip(group, 1, step.name) : step.name, make("div", {}, lineLink(group?.main), " ", faint(step.variant))],
      bar(step.seconds / total, timeText(step.seconds)),
      bytesText(step.bytes),
      bar(ofCopy, percent(ofCopy)),
      bar(ofPeak, percent(ofPeak)),
    ];
  };
  return [
    make("p", {}, `A call takes ${timeText(call.seconds)}. Bandwidth is a share of the speed of a copy of as `,
      `many bytes, and arithmetic of a large matmul's ${scaled(peak, ["", "k", "M", "G", "T"])}op/s. `,
      "A step that is far from both has room to be faster."),
    table(["Step", "#Time", "#Moves", "#Bandwidth", "#Arithmetic"],
      [...steps].sort((a, b) => b.seconds - a.seconds).map(row)),
  ];
}

function timesView() {
  const draw = (timing) => [make("h2", {}, timing.title), timingTable(timing)];
  return chooser("Sizes", dump.timings.map((timing) => [timing.title, timing]), draw);
}

function leftView() {
  const lines = (op) => op.origins.map((origin) => make("div", {}, lineLink(origin)));
  return [
    make("p", {}, "These ops run in the framework, between frit's programs."),
    table(["Op", "#Count", "Why", "Lines"],
      dump.left.map((op) => [make("code", {}, op.op), op.count, op.reason, lines(op)])),
  ];
}

