// Joins the parts that dumps have added to the page, and links what they refer to.

const dump = {
  files: new Map(), sources: new Map(), compilations: [], plans: [], groups: [], timings: [],
  left: [], notes: [],
};

/** The entry of `map` for `key`, which `make` gives at first. */
function entry(map, key, make) {
  if (!map.has(key)) map.set(key, make());
  return map.get(key);
}

/** `items` in lists, one for each key, in order of appearance. */
function collect(items, keyOf) {
  const lists = new Map();
  for (const item of items) entry(lists, keyOf(item), () => []).push(item);
  return [...lists.values()];
}

function lineAt(file, number) {
  const lines = entry(dump.sources, file, () => new Map());
  return entry(lines, number, () => ({file, number, text: null, groups: new Set(), left: new Set()}));
}

function readGroup(group, plan, origins) {
  const heaviest = group.origins.reduce((a, b) => (b[1] > a[1] ? b : a), group.origins[0]);
  group.main = heaviest && origins[heaviest[0]];
  // A line that only takes a view does no work in a step, unless that step is a copy.
  const working = group.origins.filter(([, weight]) => weight > 0 || heaviest[1] === 0);
  group.origins = working.map(([number]) => origins[number]);
  group.plan = plan;
  group.outgoing = [];
  for (const origin of group.origins) origin.at?.groups.add(group);
  for (const edge of group.edges) {
    Object.assign(edge, {from: plan.groups[edge.from], to: group});
    edge.from.outgoing.push(edge);
  }
  // Kernels are alike if they have one code, and other steps if they do the same for one line.
  const types = [group.reads, group.writes].map((all) => all.map((buffer) => buffer.type).sort());
  const {file, line, op, backward} = group.main ?? {};
  group.like = group.kernels[0]?.[1] ?? JSON.stringify([file, line, op, backward, types]);
  dump.groups.push(group);
}

function readPart(part) {
  for (const [path, text] of Object.entries(part.files)) dump.files.set(path, text);
  for (const [file, lines] of Object.entries(part.sources)) {
    for (const [number, text] of Object.entries(lines)) lineAt(file, Number(number)).text = text;
  }
  for (const origin of part.origins) origin.at = origin.file ? lineAt(origin.file, origin.line) : null;
  for (const plan of part.plans) {
    plan.compilation = part.compilations[plan.compilation];
    for (const group of plan.groups) readGroup(group, plan, part.origins);
  }
  for (const op of part.left) {
    op.origins = op.origins.map((number) => part.origins[number]);
    for (const origin of op.origins) origin.at?.left.add(op);
  }
  for (const name of ["compilations", "plans", "timings", "left", "notes"]) dump[name].push(...part[name]);
}

const alike = (groups) => collect(groups, (group) => group.like);

/** The group that a step of a profile belongs to. */
function groupNamed(name) {
  const has = (group) => group.name === name || group.kernels.some(([own]) => own === name);
  const stages = dump.groups.filter((group) => group.tile === name);
  return dump.groups.find(has) ?? stages.find((group) => group.kind === "kernel") ?? stages[0];
}

