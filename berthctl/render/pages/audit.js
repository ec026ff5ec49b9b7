
"use strict";
// Whatever comes from the cluster reaches the page as a text node or an attribute's value, and never as markup.
const PAGE = 50;
const MOST_IN_PRINT = 5000;
const LINES_IN_VIEW = 3;
const FILTERS = ["namespace", "on-node", "outcome", "name", "find"];
const CONTROLS = ["tool", ...FILTERS];

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const text = (number) => data.texts[number];
const figure = (number) => number.toLocaleString("en-US");
const countOf = (number, noun) => `${figure(number)} ${noun}${number === 1 ? "" : "s"}`;
const signed = (mark) => `${data.marks[mark][0]} ${mark}`;
const sought = (id) => byId(id).value.trim().toLowerCase();

const workloads = data.workloads.map(([namespace, name, whole, narrowed, pods]) => ({
  namespace: text(namespace),
  name: text(name),
  whole,
  narrowed,
  pods: pods.map(([pod, node, kubectl, berth, destination, fix, reasons]) => (
    { name: pod, node: text(node), kubectl: text(kubectl), berth: text(berth), destination, fix, reasons }
  )),
}));
const nodes = data.nodes.map(([name, kubectl, berth, checked, cordoned, requested, about]) => (
  { name, kubectl, berth, checked, cordoned, requested, about }
));
const nodesByName = new Map(nodes.map((node) => [node.name, node]));
const map = byId("map");
let limit = PAGE;
let mapDrawnFor;

function element(tag, children, properties = {}) {
  const made = Object.assign(document.createElement(tag), properties);
  for (const child of children) made.append(child);
  return made;
}

function fill(parent, children) {
  const all = document.createDocumentFragment();
  for (const child of children) all.append(child);
  parent.replaceChildren(all);
}

function badge(mark, tone = data.marks[mark][1]) {
  const made = element("span", [signed(mark)], { className: "badge" });
  made.dataset.tone = tone;
  return made;
}

const list = (lines) => element("ul", lines.map((line) => element("li", [line])));

function firstFew(numbers) {
  const lines = numbers.map(text).filter(Boolean);
  const rest = lines.length > LINES_IN_VIEW + 1 ? lines.splice(LINES_IN_VIEW) : [];
  const more = element("details", [element("summary", [`${figure(rest.length)} more`]), list(rest)]);
  return [lines.length && list(lines), rest.length && more].filter(Boolean);
}

const isUnsure = (node, tool) => !node.checked && node[tool] === data.ranks[tool][0];

function tile(node, tool) {
  const full = Math.max(0, ...Object.values(node.requested));
  const unsure = isUnsure(node, tool);
  const state = `${unsure ? " as far as checked" : ""}, ${full}% full${node.cordoned ? ", cordoned" : ""}`;
  const made = element("button", [element("b", [node.name]), ` ${signed(node[tool])}${state}`], {
    value: node.name,
    tabIndex: -1,
  });
  made.setAttribute("aria-label", `${node.name}: ${node[tool]}${state}`);
  made.setAttribute("aria-pressed", false);
  made.dataset.tone = unsure ? "plain" : data.marks[node[tool]][1];
  made.style.setProperty("--full", `${full}%`);
  return made;
}

function drawMap() {
  const [tool, part] = [byId("tool").value, sought("find")];
  if (mapDrawnFor === `${tool} ${part}`) return;
  mapDrawnFor = `${tool} ${part}`;
  const found = nodes.filter((node) => node.name.toLowerCase().includes(part));
  const groups = [...data.ranks[tool]].reverse().map((mark) => [mark, found.filter((node) => node[tool] === mark)]);
  fill(map, groups.flatMap(([, same]) => same.map((node) => tile(node, tool))));
  map.scrollTop = 0;
  const counts = groups.filter(([, same]) => same.length).map(([mark, same]) => {
    const tone = same.some((node) => isUnsure(node, tool)) ? "plain" : undefined;
    return element("span", [badge(mark, tone), ` ${countOf(same.length, "node")} `]);
  });
  fill(byId("tally"), found.length ? counts : ["No node has that in its name."]);
}

// The whole map is one stop for the Tab key.
function makeTabStop(stop) {
  for (const other of map.querySelectorAll("[tabindex='0']")) other.tabIndex = -1;
  if (stop) stop.tabIndex = 0;
}

function drawNode() {
  const node = nodesByName.get(byId("on-node").value);
  const chosen = [...map.children].find((each) => each.value === node?.name);
  map.querySelector("[aria-pressed=true]")?.setAttribute("aria-pressed", false);
  chosen?.setAttribute("aria-pressed", true);
  makeTabStop(map.querySelector(":focus") ?? chosen ?? map.firstChild);
  byId("node").hidden = !node;
  if (!node) return;
  const requested = Object.entries(node.requested).map(([resource, percent]) => `${percent}% of ${resource}`);
  fill(byId("node"), [
    element("h3", [`Node ${node.name}`]),
    list([...node.about.map(text), `Of what is allocatable, its pods request ${requested.join(", ")}.`]),
  ]);
}

function workloadCells(workload, outcome) {
  const [extent, kubectl, berth, reasons, fixes] = workload.narrowed[outcome] ?? workload.whole;
  return [[text(extent)], [badge(text(kubectl))], [badge(text(berth))], firstFew(reasons), firstFew(fixes)];
}

function podCells(pod) {
  const destination = [text(pod.destination)].filter(Boolean);
  return [destination, [badge(pod.kubectl)], [badge(pod.berth)], firstFew(pod.reasons), firstFew([pod.fix])];
}

function row(name, note, cells) {
  const titles = byId("workloads").tHead.rows[0].cells;
  const head = element("th", [element("span", [name]), element("span", [note], { className: "note" })], { scope: "row" });
  return element("tr", [head, ...cells.map((children, index) => {
    const cell = element("td", children);
    cell.dataset.label = titles[index + 1].textContent;
    return cell;
  })]);
}

// A row for each workload, or for each pod of the chosen node.
function drawTable(most = limit) {
  const [namespace, node, outcome] = FILTERS.map((id) => byId(id).value);
  const part = sought("name");
  const found = [];
  let total = 0;
  for (const workload of workloads) {
    const pods = node ? workload.pods.filter((pod) => pod.node === node) : workload.pods;
    total += node ? pods.length : 1;
    if (namespace && workload.namespace !== namespace) continue;
    const wanted = pods.filter((pod) => (
      (!outcome || pod.kubectl === outcome || pod.berth === outcome)
      && (!part || `${workload.name} ${workload.namespace}/${pod.name}`.toLowerCase().includes(part))
    ));
    for (const pod of node ? wanted : wanted.slice(0, 1)) found.push([workload, pod]);
  }
  const rank = (pod) => data.ranks.kubectl.indexOf(pod.kubectl) * 10 + data.ranks.berth.indexOf(pod.berth);
  if (node || outcome) found.sort(([, one], [, other]) => rank(other) - rank(one));

  const table = byId("workloads");
  const [first, second] = table.tHead.rows[0].cells;
  [first.textContent, second.textContent] = node ? ["Pod", "Moves to"] : ["Workload", "Pods"];
  byId("workloads-title").textContent = node ? "Pods on this node" : "Workloads, the worst first";
  table.classList.toggle("by-pod", Boolean(node));
  table.hidden = !found.length;
  fill(table.tBodies[0], found.slice(0, most).map(([workload, pod]) => (node
    ? row(pod.name, `${workload.name} in ${workload.namespace}`, podCells(pod))
    : row(workload.name, `in ${workload.namespace}`, workloadCells(workload, outcome))
  )));
  byId("shown").textContent = countsOf(found.length, total, most, node, Boolean(namespace || outcome || part));
  byId("more").hidden = found.length <= most;
}

function countsOf(found, total, most, node, filtered) {
  const noun = node ? "pod" : "workload";
  const all = `${countOf(total, noun)}${node ? ` on node ${node}` : ""}`;
  if (!found && filtered) return `No ${noun} matches these filters. Clear them to see every workload.`;
  const counted = filtered ? `The filters match ${figure(found)} of ${all}.` : `This report lists ${all}.`;
  const cut = found > most ? ` The first ${figure(most)} are shown.` : "";
  const column = node ? "Moves to is where Berth would probably take a pod" : "Pods counts those with the row's outcome";
  return counted + cut + (found ? ` The column ${column}.` : "");
}

function draw() {
  limit = PAGE;
  drawMap();
  drawNode();
  drawTable();
}

// The controls are kept in the address, so Back, Forward, a reload and a copied link all restore them.
function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  for (const control of CONTROLS.map(byId)) {
    control.value = given.get(control.id) ?? "";
    if (control.selectedIndex === -1) control.selectedIndex = 0;
  }
  draw();
}

function changed(typedInto = null) {
  const set = CONTROLS.map((id) => [id, byId(id).value]).filter(([, value]) => value);
  const address = new URL(`#${new URLSearchParams(set)}`, location.href);
  draw();
  // A word that is typed is one step back, and not one for each letter.
  history[typedInto && history.state === typedInto ? "replaceState" : "pushState"](typedInto, "", address);
}

function offer(id, values) {
  fill(byId(id), [byId(id).options[0], ...values.map((value) => new Option(value, value))]);
}

function moveOnTheMap(event) {
  const tiles = [...map.children];
  const columns = getComputedStyle(map).gridTemplateColumns.split(" ").length;
  const steps = {
    ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns,
    PageUp: -4 * columns, PageDown: 4 * columns, Home: -tiles.length, End: tiles.length,
  };
  if (!(event.key in steps) || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  const next = tiles[Math.max(0, Math.min(tiles.length - 1, tiles.indexOf(event.target) + steps[event.key]))];
  makeTabStop(next);
  next.focus();
}

offer("namespace", [...new Set(workloads.map((workload) => workload.namespace))].sort());
offer("on-node", nodes.map((node) => node.name));
const longest = nodes.reduce((most, node) => Math.max(most, node.name.length), 0);
map.style.setProperty("--tile", `clamp(10rem, ${longest / 2 + 1.2}rem, 26rem)`);

for (const control of CONTROLS.map(byId)) {
  if (control.type === "search") control.addEventListener("input", () => changed(control.id));
  else control.addEventListener("change", () => changed());
}
map.addEventListener("keydown", moveOnTheMap);
map.addEventListener("click", ({ target }) => {
  const chosen = target.closest("button");
  if (!chosen) return;
  byId("on-node").value = chosen.value === byId("on-node").value ? "" : chosen.value;
  changed();
  byId("node").scrollIntoView({ block: "nearest" });
});
byId("clear").addEventListener("click", () => {
  for (const id of FILTERS) byId(id).value = "";
  changed();
});
byId("more").addEventListener("click", () => drawTable(limit += 4 * PAGE));
// Following a link within the page would replace the filters in the address.
for (const link of document.querySelectorAll("a[href^='#']")) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    const target = byId(link.hash.slice(1));
    target.focus({ preventScroll: true });
    target.closest("section").scrollIntoView();
  });
}
addEventListener("popstate", readAddress);
addEventListener("pageshow", readAddress);
addEventListener("beforeprint", () => drawTable(MOST_IN_PRINT));
addEventListener("afterprint", () => drawTable());
readAddress();
