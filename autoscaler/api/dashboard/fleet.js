// The nodes: by type at a glance, and one by one, a page at a time.

const STATES = ["ready", "booting", "requested", "draining", "terminating"];
const MOST_TANKS = 120;
const MOST_SPACED_TANKS = 40;
const NODES_A_PAGE = 50;

const isSettled = (node) => node.state === "ready" && !node.leaving;
const ORDERS = {
  attention: (a, b) => isSettled(a) - isSettled(b),
  emptiest: (a, b) => isSettled(b) - isSettled(a) || a.fullness - b.fullness,
  dearest: (a, b) => b.price - a.price,
  oldest: (a, b) => b.age_s - a.age_s,
};

// A node that is closed to new work is on its way out, though its state is still ready.
const toneOf = (node) => (node.state === "ready" && node.leaving ? "draining" : node.state);
const stateLabel = (state, label = state) => element("span", `state ${state}`, label);

// One bar a node, as high as it is full. Of a large group, nodes at even steps stand for the rest.
function tanks(nodes) {
  const rank = (node) => STATES.indexOf(toneOf(node));
  const sorted = nodes.toSorted((a, b) => rank(a) - rank(b) || b.fullness - a.fullness);
  const count = Math.min(sorted.length, MOST_TANKS);
  const bars = Array.from({ length: count }, (_, index) => {
    const node = sorted[Math.round((index * (sorted.length - 1)) / Math.max(1, count - 1))];
    const bar = filled(`tank ${toneOf(node)}`, node.fullness);
    bar.title = node.state === "ready" ? `${node.id}: ${percent(node.fullness)} full` : `${node.id}: ${node.state}`;
    bar.dataset.explain = node.id;
    return bar;
  });
  return element("div", count > MOST_SPACED_TANKS ? "tanks many" : "tanks", ...bars);
}

function stateCounts({ states }) {
  const counts = STATES.filter((state) => states[state]).map((state) => {
    const label = stateLabel(state, whole(states[state]));
    label.title = state;
    return label;
  });
  return element("span", "", ...counts.flatMap((label) => ["\u2002", label]).slice(1));
}

function drawFleet({ types, nodes, use }) {
  const groups = new Map(types.map((kind) => [kind.name, []]));
  for (const node of nodes) groups.get(node.type).push(node);
  const columns = [
    ["Type", "title", (kind) => explainer(kind.name)],
    ["Nodes", "number", stateCounts],
    ["How full", "grow", (kind) => tanks(groups.get(kind.name))],
    ...Object.keys(use).map((name) => [name, "number optional muted", (kind) => (name in kind.use ? percent(kind.use[name]) : "")]),
    ["Cost", "number", (kind) => `${dollars(kind.hourly_cost, kind.price_is_estimate)}/h`],
  ];
  fill("fleet", types.length ? table(columns, types) : empty("No nodes are up."));
  const present = new Set(nodes.map(toneOf));
  fill("legend", ...STATES.filter((state) => present.has(state)).map((state) => stateLabel(state)));
}

const meter = (node) => element("span", "", percent(node.fullness), filled("meter", node.fullness));
const NODE_COLUMNS = [
  ["Node", "title", (node) => explainer(node.id)],
  ["Type", "title", (node) => element("div", "", node.type, node.market === "spot" ? " spot" : null)],
  ["State", "", (node) => stateLabel(toneOf(node), toneOf(node) === node.state ? node.state : "leaving")],
  ["Full", "number", (node) => (node.state === "ready" ? meter(node) : "")],
  ["Cost", "number optional", (node) => `${dollars(node.price, node.price_is_estimate)}/h`],
  ["Age", "number optional", (node) => duration(node.age_s)],
  ["Why it is up", "grow muted", (node) => node.why_up],
];

// Returns the page that it drew, which is the last one if there are fewer than were asked for.
function drawNodes({ nodes }, wantedPage) {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const textOf = (node) => [node.id, node.type, node.state, node.market, node.zone, node.why_up].join(" ").toLowerCase();
  const found = nodes.filter((node) => words.every((word) => textOf(node).includes(word)));
  const lastPage = Math.max(0, Math.ceil(found.length / NODES_A_PAGE) - 1);
  const page = Math.min(wantedPage, lastPage);
  const first = page * NODES_A_PAGE;
  const rows = found.sort(ORDERS[byId("order").value]).slice(first, first + NODES_A_PAGE);
  fill("nodes", rows.length ? table(NODE_COLUMNS, rows) : empty(nodes.length ? "No node matches." : "No nodes are up."));
  byId("page").textContent = `${whole(first + 1)} to ${whole(first + rows.length)} of ${whole(found.length)}`;
  byId("page").parentElement.hidden = !lastPage;
  byId("previous").disabled = page === 0;
  byId("next").disabled = page === lastPage;
  return page;
}
