// What the compiler did, and what a call holds.

function memoryView() {
  return byPlan(({memory: {points, sizes, called, formula}, groups, folder}) => {
    const peak = points.reduce((most, point) => Math.max(most, point.bytes), 0);
    const bars = points.map(({group, bytes}, at) => {
      const height = (100 * bytes) / (peak || 1);
      const shape = {x: at + 0.05, width: 0.9, y: 100 - height, height};
      return make("rect", {...shape, class: colourOf(groups[group]), onclick: () => showGroup(groups[group])},
        make("title", {}, `${groups[group].name}: ${bytesText(bytes)}`));
    });
    const where = points.find((point) => point.bytes === peak);
    const box = `0 0 ${Math.max(points.length, 12)} 100`;
    return [
      make("h2", {}, `At most ${bytesText(peak)} `, where && ["at ", chip(groups[where.group])]),
      make("svg", {class: "memory", viewBox: box, preserveAspectRatio: "none"}, bars),
      make("p", {class: "faint"}, "What is held beyond the inputs during each step, if no tile kernel runs in blocks. ",
        sizes.length > 0 && `${called ? "The sizes are the largest call's" : "No call has given sizes yet"}: ${sizes.join(", ")}.`),
      section("The peak in bytes", make("code", {}, formula)),
      section("Buffers", fileText(`${folder}buffers.txt`)),
    ];
  });
}

function compilationText(compilation) {
  const {folder, stages, assumed} = compilation;
  const total = stages.reduce((sum, [, seconds]) => sum + seconds, 0);
  const plans = dump.plans.filter((plan) => plan.compilation === compilation);
  const folders = new Set([folder, ...plans.map((plan) => plan.folder)]);
  const paths = [...dump.files.keys()]
    .filter((path) => folders.has(path.slice(0, path.lastIndexOf("/") + 1)))
    .sort((a, b) => a.localeCompare(b, "en", {numeric: true}));
  const opens = (path, text) =>
    button("link", () => showDetail(make("h2", {}, path), fileText(path)), text);
  const stageRow = ([name, seconds], at) => {
    const path = `${folder}${at}-${name}.frit`;
    return [dump.files.has(path) ? opens(path, name) : make("code", {}, name), bar(seconds / total, timeText(seconds))];
  };
  const shown = (title, name) => dump.files.get(folder + name) && section(title, fileText(folder + name));
  const checks = collect(plans.flatMap((plan) => plan.checks), String).map(([check]) => check);
  return [
    shown("Warnings and limits that were reached", "report.txt"),
    shown("How its tensors lie", "arrangement.txt"),
    section(`Stages, in ${timeText(total)}; a link opens the graph after one`, table(["Stage", "#Time"], stages.map(stageRow))),
    shown("Rules that fired", "rewrites.txt"),
    shown("Streaming", "streaming.txt"),
    assumed.length > 0 && section("Assumed, or else it compiles again", make("pre", {}, assumed.join("\n"))),
    section("Checks that each call makes", checks.length > 0
      ? table(["Unless", "It fails with"], checks.map(([condition, message]) => [make("code", {}, condition), message]))
      : "None."),
    section("Files", list(paths.map((path) => opens(path, path)))),
  ];
}

function stagesView() {
  const choices = dump.compilations.map((compilation) => [titleOf(compilation.folder), compilation]);
  return chooser("Compilation", choices, compilationText, dump.compilations.indexOf(state.group?.plan.compilation));
}

