
"use strict";
// Whatever comes from the cluster reaches the page as a text node or an attribute's value, and never as markup.
const PAGE = 200;
const MOST_IN_PRINT = 5000;
const MOST_NAMED_ON_THE_MAP = 150;

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const text = (number) => data.texts[number];

const workloads = data.workloads.map(([namespace, name, pods]) => ({
  namespace: text(namespace),
  name: text(name),
  pods: pods.map(([pod, node, kubectl, berth, destination, reason, fix, unchecked, dependsOnOrder]) => ({
    name: pod,
    node: text(node),
    kubectl: text(kubectl),
    berth: text(berth),
    destination: text(destination),
    reason: text(reason),
    fix: text(fix),
    unchecked: text(unchecked),
    dependsOnOrder,
  })),
}));
const nodes = data.nodes.map(([name, kubectl, berth, canBeLost, cordoned, requested]) => (
  { name, kubectl, berth, canBeLost, cordoned, requested }
));
const nodesByName = new Map(nodes.map((node) => [node.name, node]));
let limit = PAGE;

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

const signed = (outcome) => `${data.signs[outcome]} ${outcome}`;

function badge(outcome) {
  const made = element("span", signed(outcome));
  made.className = "outcome";
  made.dataset.outcome = outcome;
  return made;
}

function fill(parent, children) {
  const all = document.createDocumentFragment();
  for (const child of children) all.append(child);
  parent.replaceChildren(all);
}

const row = (...cells) => element("tr", ...cells.map((cell) => element("td", cell)));

function why(pod) {
  const doubt = pod.dependsOnOrder && "That depends on which pod the scheduler takes first";
  return [pod.reason, doubt, pod.unchecked && `Not checked: ${pod.unchecked}`].filter(Boolean).join(". ");
}

function drawMap() {
  const tool = byId("tool").value;
  const dense = nodes.length > MOST_NAMED_ON_THE_MAP;
  byId("map").classList.toggle("dense", dense);
  fill(byId("map"), nodes.map((node) => {
    const full = Math.max(0, ...Object.values(node.requested));
    const state = `${signed(node[tool])}, ${full}%`;
    node.tile = element("button", dense ? data.signs[node[tool]] : `${node.name}\n${state}`);
    node.tile.value = node.name;
    node.tile.title = node.tile.ariaLabel = `${node.name}: ${state}`;
    node.tile.ariaPressed = node.name === byId("on-node").value;
    node.tile.dataset.outcome = node[tool];
    node.tile.style.setProperty("--full", `${full}%`);
    return node.tile;
  }));
}

function drawNode() {
  const node = nodesByName.get(byId("on-node").value);
  const panel = byId("node");
  for (const tile of byId("map").querySelectorAll("[aria-pressed=true]")) tile.ariaPressed = false;
  panel.hidden = !node;
  if (!node) return;
  node.tile.ariaPressed = true;
  const requested = Object.entries(node.requested).map(([resource, percent]) => `${percent}% of ${resource}`);
  const ifLost = node.canBeLost ? "every pod would" : "some pods would not";
  panel.querySelector("h3").textContent = node.name + (node.cordoned ? " (cordoned)" : "");
  panel.querySelector("p").textContent = `Requested: ${requested.join(", ")}. If it were lost, ${ifLost} run again.`;
  fill(panel.querySelector("tbody"), workloads.flatMap((workload) => (
    workload.pods.filter((pod) => pod.node === node.name).map((pod) => row(
      `${workload.namespace}/${pod.name}`, badge(pod.kubectl), badge(pod.berth), pod.destination, why(pod), pod.fix,
    ))
  )));
}

function workloadRow(workload, pods) {
  const [first] = pods; // They come with the worst first.
  const rank = (pod) => data.berth.indexOf(pod.berth);
  const berths = pods.reduce((worst, pod) => (rank(pod) > rank(worst) ? pod : worst));
  const alike = pods.filter((pod) => pod.kubectl === first.kubectl && pod.berth === first.berth).length;
  const told = [...new Set([first, berths])].filter(why).map((pod) => `On ${pod.node}: ${why(pod)}`);
  return row(
    workload.namespace, workload.name, alike === pods.length ? `${alike}` : `${alike} of ${pods.length}`,
    badge(first.kubectl), badge(berths.berth), told.join(". "), first.fix || berths.fix,
  );
}

function drawWorkloads(most = limit) {
  const [namespace, node, outcome] = ["namespace", "on-node", "outcome"].map((id) => byId(id).value);
  const wanted = (pod) => (!node || pod.node === node) && (!outcome || [pod.kubectl, pod.berth].includes(outcome));
  const found = workloads.filter((each) => (!namespace || each.namespace === namespace) && each.pods.some(wanted));
  const shown = found.slice(0, most);
  fill(byId("workloads").tBodies[0], shown.map((each) => workloadRow(each, each.pods.filter(wanted))));
  byId("shown").textContent = `Showing ${shown.length} of ${found.length}.`;
  byId("more").hidden = shown.length === found.length;
}

function filter() {
  limit = PAGE;
  drawNode();
  drawWorkloads();
}

function offer(id, values) {
  fill(byId(id), [byId(id).options[0], ...values.map((value) => new Option(value, value))]);
  byId(id).selectedIndex = 0;
}

offer("namespace", [...new Set(workloads.map((workload) => workload.namespace))].sort());
offer("on-node", nodes.map((node) => node.name));
for (const id of ["namespace", "on-node", "outcome"]) byId(id).addEventListener("change", filter);
byId("tool").addEventListener("change", drawMap);
byId("map").addEventListener("click", ({ target }) => {
  if (target.tagName !== "BUTTON") return;
  byId("on-node").value = target.value === byId("on-node").value ? "" : target.value;
  filter();
});
byId("more").addEventListener("click", () => drawWorkloads(limit += PAGE));
addEventListener("beforeprint", () => drawWorkloads(MOST_IN_PRINT));
addEventListener("afterprint", () => drawWorkloads());
drawMap();
filter();
